package inspect

import (
	"context"
	"errors"
	"fmt"
	"net/netip"
	"slices"
	"time"

	"github.com/gopacket/gopacket"
	"github.com/gopacket/gopacket/layers"

	"github.com/ovsfw/ovsfw/firewall/internal/binding"
	"github.com/ovsfw/ovsfw/firewall/internal/bridge/openflow"
	"github.com/ovsfw/ovsfw/firewall/internal/pipeline"
	"github.com/ovsfw/ovsfw/firewall/policy"
)

// watchRenewal leaves time for one renewal of the lease to be late.
const watchRenewal = pipeline.WatchLease * time.Second * 2 / 5

// Drop is a packet that the firewall dropped.
type Drop struct {
	Time      time.Time        `json:"time"`
	Port      string           `json:"port"`
	Direction policy.Direction `json:"direction"`
	Reason    string           `json:"reason"`
	Packet    string           `json:"packet"`
}

// Watch reports the packets dropped at one of p's ports, or with an empty name at any, until ctx
// ends. The datapath itself holds them to a rate in packets a second.
func (in Inspector) Watch(ctx context.Context, p *policy.Policy, name string, rate int, report func(Drop)) error {
	c, err := in.bind(nil, p)
	if err != nil {
		return err
	}
	names, lease := map[uint16]string{}, ""
	for _, port := range c.Binding.Ports {
		if port.State != binding.Filtered {
			continue
		}
		if name == "" {
			names[port.Interface.OFPort] = port.Label()
		} else if slices.Contains([]string{port.Label(), port.Policy.Name, port.Interface.Name}, name) {
			names[port.Interface.OFPort] = port.Label()
			lease += pipeline.WatchFlow(port.Interface.OFPort) + "\n"
		}
	}
	if name == "" {
		lease = pipeline.WatchFlow(0)
	} else if lease == "" {
		return fmt.Errorf("no filtered port on the bridge is called %q", name)
	}
	stop, gone, err := in.Bridge.Listen(ctx, pipeline.WatchID, func(packet openflow.PacketIn) {
		number, reason, direction := pipeline.Dropped(packet.Registers)
		label, known := names[number]
		if !known {
			label = fmt.Sprint("ofport ", number)
		}
		if known || name == "" { // Other watchers' packets come here too.
			report(Drop{time.Now(), label, direction, reason.String(), describeFrame(packet.Frame)})
		}
	})
	if err != nil {
		return err
	}
	defer stop()
	for {
		if err = in.Bridge.Meter(ctx, pipeline.WatchID, rate); err == nil {
			_, err = in.Bridge.OFCtl(ctx, []byte(lease), "add-flows")
		}
		if err != nil && ctx.Err() == nil {
			return err
		}
		select {
		case <-time.After(watchRenewal):
		case <-gone:
			return errors.New("the connection to ovs-vswitchd is lost")
		case <-ctx.Done(): // Deleting the meter deletes the flows that use it.
			return in.Bridge.Meter(context.WithoutCancel(ctx), pipeline.WatchID, 0)
		}
	}
}

func describeFrame(frame []byte) string {
	address := func(octets []byte) netip.Addr {
		ip, _ := netip.AddrFromSlice(octets)
		return ip
	}
	var packet policy.Packet
	text := "a damaged frame"
	for _, layer := range gopacket.NewPacket(frame, layers.LayerTypeEthernet, gopacket.NoCopy).Layers() {
		switch l := layer.(type) {
		case *layers.Ethernet:
			text = fmt.Sprintf("ethertype 0x%04x %s > %s", uint16(l.EthernetType), l.SrcMAC, l.DstMAC)
			continue
		case *layers.Dot1Q:
			text += fmt.Sprint(" vlan ", l.VLANIdentifier)
			continue
		case *layers.ARP:
			return fmt.Sprintf("arp %s at %x > %s", address(l.SourceProtAddress), l.SourceHwAddress, address(l.DstProtAddress))
		case *layers.IPv4:
			if !packet.Source.IsValid() { // In a tunnel, the outer header is the one that was judged.
				packet = policy.Packet{Protocol: uint8(l.Protocol), Source: address(l.SrcIP), Destination: address(l.DstIP)}
			}
		case *layers.IPv6:
			if !packet.Source.IsValid() {
				packet = policy.Packet{Protocol: uint8(l.NextHeader), Source: address(l.SrcIP), Destination: address(l.DstIP)}
			}
		case *layers.TCP:
			packet.SourcePort, packet.DestinationPort = uint16(l.SrcPort), uint16(l.DstPort)
		case *layers.UDP:
			packet.SourcePort, packet.DestinationPort = uint16(l.SrcPort), uint16(l.DstPort)
		case *layers.SCTP:
			packet.SourcePort, packet.DestinationPort = uint16(l.SrcPort), uint16(l.DstPort)
		case *layers.ICMPv4:
			packet.ICMPType, packet.ICMPCode = l.TypeCode.Type(), l.TypeCode.Code()
		case *layers.ICMPv6:
			packet.ICMPType, packet.ICMPCode = l.TypeCode.Type(), l.TypeCode.Code()
		}
		if packet.SourcePort != 0 || packet.DestinationPort != 0 {
			break
		}
	}
	if packet.Source.IsValid() {
		return packet.String()
	}
	return text
}

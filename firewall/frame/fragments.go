package frame

import (
	"math/rand/v2"

	"github.com/gopacket/gopacket"
	"github.com/gopacket/gopacket/layers"

	"github.com/ovsfw/ovsfw/firewall/policy"
)

const (
	// safeSize is what every link carries, in bytes of IP.
	safeSize = 1280
	// fragmentSize leaves room in that for the headers, and is a multiple of 8.
	fragmentSize = 1216
)

// InSafeSizes returns the frame or, if it is a datagram that some link may not carry, its fragments.
func InSafeSizes(data []byte) (frames [][]byte) {
	f := Read(data)
	if f.ip == nil || f.piece != nil || f.Protocol != policy.UDP || len(f.ip.LayerContents())+len(f.ip.LayerPayload()) <= safeSize {
		return [][]byte{data}
	}
	link := []gopacket.SerializableLayer{f.ethernet}
	if f.vlan != nil {
		link = append(link, f.vlan)
	}
	whole := f.ip.LayerPayload()
	id := rand.Uint32()
	for offset := 0; offset < len(whole); offset += fragmentSize {
		end := min(offset+fragmentSize, len(whole))
		stack := append(append(link, f.fragmentHeaders(id, offset, end < len(whole))...), gopacket.Payload(whole[offset:end]))
		buffer := gopacket.NewSerializeBuffer()
		if gopacket.SerializeLayers(buffer, gopacket.SerializeOptions{FixLengths: true, ComputeChecksums: true}, stack...) != nil {
			return [][]byte{data}
		}
		frames = append(frames, buffer.Bytes())
	}
	return frames
}

func (f Frame) fragmentHeaders(id uint32, offset int, more bool) []gopacket.SerializableLayer {
	position := uint16(offset / 8)
	if original, isIPv6 := f.ip.(*layers.IPv6); isIPv6 {
		ip := *original
		ip.HopByHop = nil
		ip.NextHeader = layers.IPProtocolIPv6Fragment
		return []gopacket.SerializableLayer{&ip, &layers.IPv6Fragment{NextHeader: layers.IPProtocolUDP, FragmentOffset: position, MoreFragments: more, Identification: id}}
	}
	ip := *f.ip.(*layers.IPv4)
	ip.Id = uint16(id)
	ip.FragOffset = position
	ip.Flags = 0
	if more {
		ip.Flags = layers.IPv4MoreFragments
	}
	return []gopacket.SerializableLayer{&ip}
}

package inspect

import (
	"cmp"
	"context"
	"fmt"
	"net/netip"
	"regexp"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/ovsfw/ovsfw/firewall/bridge/ovsdb"
	"github.com/ovsfw/ovsfw/firewall/frame"
	"github.com/ovsfw/ovsfw/firewall/plan"
	"github.com/ovsfw/ovsfw/firewall/policy"
)

// Starter is a policy to begin from.
type Starter struct {
	Policy *policy.Policy
	// Notes say what it would cut, and what is left to do.
	Notes []string
}

func (s *Starter) notef(format string, args ...any) {
	s.Notes = append(s.Notes, fmt.Sprintf(format, args...))
}

const starterGroup = "default"

var (
	learnAll = policy.Learn{DHCP: true, IPv6: true}
	// proxmoxFirewall is the port that stands for a VM whose own "Firewall" box is ticked.
	proxmoxFirewall = regexp.MustCompile(`^fwln(\d+)o\d+$`)
	// incusRandom is a name that Incus makes up anew at each start.
	incusRandom = regexp.MustCompile(`^(tap|veth)[0-9a-f]{8}$`)
)

// Starter returns a policy with the VMs on the bridge, each under its name if names has its MAC. It
// listens to them for a while, because a running VM may not ask for its addresses again for hours.
func (in Inspector) Starter(ctx context.Context, listen time.Duration, names map[policy.MAC]string) (*Starter, error) {
	view, err := in.Bridge.View()
	if err != nil {
		return nil, err
	}
	heard := make([]frame.Heard, len(view.Interfaces))
	failures := make([]error, len(view.Interfaces))
	var listeners sync.WaitGroup
	for i := range view.Interfaces {
		if iface := &view.Interfaces[i]; listen > 0 && plan.IsVM(iface) {
			listeners.Go(func() { heard[i], failures[i] = frame.Overhear(ctx, iface.Name, time.Now().Add(listen)) })
		}
	}
	listeners.Wait()
	s := newStarter(view, heard, names)
	for i, err := range failures {
		if err != nil {
			s.notef("Interface %q could not be listened to: %v.", view.Interfaces[i].Name, err)
		}
	}
	return s, ctx.Err()
}

// newStarter takes what was heard at each of the view's interfaces.
func newStarter(view *ovsdb.View, heard []frame.Heard, names map[policy.MAC]string) *Starter {
	s := &Starter{Policy: &policy.Policy{SecurityGroups: []policy.SecurityGroup{{Name: starterGroup, Rules: []policy.Rule{
		{Direction: policy.Egress, Family: policy.Both},
		{Direction: policy.Ingress, Family: policy.Both, RemoteGroup: starterGroup},
	}}}}}
	s.notef("These VMs may send anywhere, and reach each other. This cuts all else that comes in, from this host too.")
	allMarked := true
	for i := range view.Interfaces {
		iface := &view.Interfaces[i]
		isVM := plan.IsVM(iface)
		allMarked = allMarked && (!isVM || !plan.AttachedMAC(iface).IsZero())
		if vm := proxmoxFirewall.FindStringSubmatch(iface.Name); vm != nil {
			s.notef("VM %s is behind Proxmox's firewall bridge, and is left out. Untick its interface's Firewall box.", vm[1])
		}
		if isVM {
			s.addPort(iface, heard[i], names)
		}
	}
	s.shareAddresses()
	if allMarked {
		s.Policy.UnknownPorts = &policy.Template{SecurityGroups: []string{starterGroup}, Learn: learnAll}
	} else {
		s.notef(`This platform does not tell the switch its VMs' MACs, so a new VM is open until you add it. "unknown_ports: closed" shuts it.`)
	}
	if slices.ContainsFunc(s.Policy.Ports, func(p policy.Port) bool { return len(p.FixedIPs) > 0 }) {
		s.notef("The fixed_ips are those that the VMs were heard to use. Check them, and delete a leased one once the VM has restarted.")
	}
	s.notef("This cuts a static address that was not heard, such as a second one or a standby's. \"fwctl status\" lists it once the VM uses it.")
	return s
}

func (s *Starter) addPort(iface *ovsdb.Interface, heard frame.Heard, names map[policy.MAC]string) {
	// Found by its MAC, a port survives the new interface names that a VM gets when it restarts.
	port := policy.Port{MAC: plan.AttachedMAC(iface), Learn: learnAll, SecurityGroups: []string{starterGroup}}
	if port.MAC.IsZero() {
		if len(heard) != 1 {
			s.notef("Interface %q is left out: it has no attached-mac, and sent from %d MACs. Add a port with its interface and its VM's MAC.",
				iface.Name, len(heard))
			return
		}
		port.MAC = heard[0].MAC
		port.Interface = iface.Name
		if incusRandom.MatchString(iface.Name) {
			s.notef("Interface %q will get another name when its VM restarts, and lose its filter. Under Incus, set host_name.", iface.Name)
		}
	} else if slices.ContainsFunc(s.Policy.Ports, func(p policy.Port) bool { return p.MAC == port.MAC && p.Interface == "" }) {
		return // XCP-ng gives one NIC two interfaces.
	}
	port.Name = s.freeName(cmp.Or(names[port.MAC], iface.Name))
	sender := heard.From(port.MAC)
	s.addAddresses(&port, sender)
	s.noteCuts(port.Name, sender)
	if len(heard) > 1 {
		s.notef("%s also sends from other MACs, which this cuts. They need allowed_address_pairs.", port.Name)
	}
	s.Policy.Ports = append(s.Policy.Ports, port)
}

// freeName numbers a VM's second NIC, and its later ones.
func (s *Starter) freeName(vm string) string {
	for name, n := vm, 2; ; name, n = fmt.Sprint(vm, "-", n), n+1 {
		if !slices.ContainsFunc(s.Policy.Ports, func(p policy.Port) bool { return p.Name == name }) {
			return name
		}
	}
}

func (s *Starter) addAddresses(port *policy.Port, sender *frame.Sender) {
	if len(sender.Addresses) == frame.MostHeard {
		s.notef("%s sends from many addresses, as a router does, and this cuts them all. It needs allowed_address_pairs.", port.Name)
		return
	}
	for _, ip := range sender.Virtual {
		port.AddressPairs = append(port.AddressPairs, policy.Address{Prefix: policy.HostPrefix(ip)})
		s.notef("%s shares %s by VRRP. Its partner is silent, and cannot take over until it has that in its allowed_address_pairs too.", port.Name, ip)
	}
	for _, ip := range sender.Addresses {
		if ip != port.LinkLocal() && !slices.Contains(sender.Virtual, ip) {
			port.FixedIPs = append(port.FixedIPs, ip)
		}
	}
	slices.SortFunc(port.FixedIPs, netip.Addr.Compare)
	if !slices.ContainsFunc(port.FixedIPs, netip.Addr.Is4) {
		s.notef("%s was not heard to use IPv4. The daemon learns a leased address when the VM next sends, but this cuts a static one: add it to fixed_ips.", port.Name)
	}
}

// shareAddresses makes a pair of each address that several VMs were heard to use, as after a fail-over.
func (s *Starter) shareAddresses() {
	users := map[netip.Addr]int{}
	for i := range s.Policy.Ports {
		for _, address := range s.Policy.Ports[i].Addresses() {
			users[address.Prefix.Addr()]++
		}
	}
	for i := range s.Policy.Ports {
		port := &s.Policy.Ports[i]
		port.FixedIPs = slices.DeleteFunc(port.FixedIPs, func(ip netip.Addr) bool {
			if users[ip] > 1 {
				port.AddressPairs = append(port.AddressPairs, policy.Address{Prefix: policy.HostPrefix(ip)})
			}
			return users[ip] > 1
		})
	}
}

func (s *Starter) noteCuts(name string, sender *frame.Sender) {
	var rules []string
	for _, service := range sender.Services {
		rules = append(rules, fmt.Sprintf("{direction: ingress, ethertype: both, protocol: %s, ports: %d}",
			policy.ProtocolName(service.Protocol), service.Port))
	}
	slices.Sort(rules)
	if len(rules) > 0 {
		s.notef("%s answers clients now. This cuts those outside the group, unless you add: %s", name, strings.Join(rules, ", "))
	}
	if sender.Tags {
		s.notef(`%s sends frames with VLAN tags, which this cuts unless its port gets "port_security_enabled: false".`, name)
	}
	if sender.Serves.DHCP {
		s.notef(`%s serves DHCP, which this cuts unless its port gets "serves: [dhcp]".`, name)
	}
	if sender.Serves.RouterAdvertisements {
		s.notef(`%s is an IPv6 router, which this cuts unless its port gets "serves: [router_advertisements]".`, name)
	}
}

package proxmox

import (
	"cmp"
	"fmt"
	"slices"
	"strings"

	"go4.org/netipx"

	"github.com/ovsfw/ovsfw/firewall/policy"
)

// A port is one of the policy's, with groups that have no final names yet.
type port struct {
	policy.Port
	groups []*group
}

func (im *importer) addGuest(g *guest, label string) error {
	f, err := im.readFirewall(fmt.Sprintf("firewall/%d.fw", g.id), label)
	if err != nil {
		return err
	}
	_, kind, device := g.kind()
	about := fmt.Sprint(kind, " ", g.id)
	var steps []step
	if im.isEnabled && f.is("enable", "1") && slices.ContainsFunc(g.nics, nic.hasFirewall) {
		steps = im.stepsOf(f, about)
		im.noteOptions(f)
	}
	for _, n := range g.nics {
		p := port{Port: policy.Port{
			Name: label, Description: about + ", " + n.id, MAC: n.mac,
			Interface: fmt.Sprintf("%s%di%s", device, g.id, strings.TrimPrefix(n.id, "net")),
		}}
		if n.id != "net0" {
			p.Name += "-" + n.id
		}
		if why := im.whyUnfiltered(f, n); why != "" {
			p.Unfiltered = true
			p.Description += "; " + why
			im.ports = append(im.ports, p)
			continue
		}
		if n.mac.IsZero() || n.mac.IsMulticast() {
			return fmt.Errorf("%s:%d: %s has no MAC that a guest can use", n.file, n.number, n.id)
		}
		im.filter(&p, f, n, steps)
		im.addForEachVLAN(p, n)
	}
	return nil
}

func (im *importer) whyUnfiltered(f *fwFile, n nic) string {
	switch {
	case !im.isEnabled:
		return "the cluster's firewall was off"
	case !f.is("enable", "1"):
		if len(f.rules) > 0 {
			im.notef(f.rules[0], `these rules are left out, and %s stays unfiltered, as under Proxmox, because the file lacks "enable: 1"`, n.id)
		}
		return "the guest's firewall was off"
	case !n.hasFirewall():
		if len(f.rules) > 0 {
			im.notef(n.line, "%s stays unfiltered, as under Proxmox, because it lacks firewall=1", n.id)
		}
		return "its Firewall box was not ticked"
	}
	return ""
}

func (im *importer) filter(p *port, f *fwFile, n nic, steps []step) {
	p.groups = slices.DeleteFunc(append(im.groupsFor(n, p.Name, steps),
		im.defaultGroup("in", cmp.Or(f.options["policy_in"].value, "drop")),
		im.defaultGroup("out", cmp.Or(f.options["policy_out"].value, "accept")),
	), func(g *group) bool { return g == nil })
	for _, g := range p.groups {
		g.isKept = true
	}
	p.Serves.RouterAdvertisements = f.is("radv", "1")
	for _, level := range []string{"log_level_in", "log_level_out"} {
		p.LogDrops = p.LogDrops || cmp.Or(f.options[level].value, "nolog") != "nolog"
	}

	set := f.sets["ipfilter-"+n.id]
	p.FixedIPs = n.staticIPs()
	p.AnyAddress = set == nil && !f.is("ipfilter", "1")
	if set != nil {
		addSources(&p.Port, im.readEntries(set, f))
	}
	if !p.AnyAddress && len(p.FixedIPs)+len(p.AddressPairs) == 0 {
		im.notef(n.line, `%s has an IP filter without an address, so it can send nothing, as under Proxmox; give it fixed_ips or "learn: [dhcp]"`, n.id)
	}
}

// addSources takes the single addresses of an IP filter for the port's own. What is left of its prefixes may be the neighbours' too.
func addSources(p *policy.Port, entries []entry) {
	entries = append(entries, entry{policy.LinkLocal, true}) // A wide prefix does not bring link-local addresses with it.
	allowed := members(entries)
	var rest netipx.IPSetBuilder
	rest.AddSet(allowed)
	for _, e := range entries {
		ip := e.prefix.Addr()
		if !e.prefix.IsSingleIP() || !allowed.Contains(ip) {
			continue
		}
		rest.Remove(ip)
		if !slices.Contains(p.FixedIPs, ip) && ip != p.MAC.LinkLocal() {
			p.FixedIPs = append(p.FixedIPs, ip)
		}
	}
	pairs, _ := rest.IPSet() // They have been parsed.
	for _, prefix := range pairs.Prefixes() {
		p.AddressPairs = append(p.AddressPairs, policy.Address{Prefix: prefix})
	}
}

func (im *importer) addForEachVLAN(p port, n nic) {
	vlans, err := n.vlans()
	if err != nil {
		im.notef(n.line, "the trunks of %s are left out, so their frames are dropped: %v; add a port with a vlan for each that you need", n.id, err)
		vlans = []uint16{0}
	}
	for _, vlan := range vlans {
		each := p
		each.VLAN = vlan
		if vlan != 0 {
			each.Name = fmt.Sprint(p.Name, "-vlan", vlan)
		}
		im.ports = append(im.ports, each)
	}
}

// noteOptions names those that a policy has no key for.
func (im *importer) noteOptions(f *fwFile) {
	for _, o := range []struct{ name, value, note string }{
		{"dhcp", "0", AllowsMore + "a DHCP client needs no rule"},
		{"ndp", "0", AllowsMore + "neighbour discovery needs no rule"},
		{"ips", "1", AllowsMore + "no packet goes to an IPS"},
		{"macfilter", "0", "frames from other MACs than the NIC's are dropped; list those in allowed_address_pairs"},
	} {
		if f.is(o.name, o.value) {
			im.notef(f.options[o.name].line, "%s", o.note)
		}
	}
	if o, isSet := f.options["layer2_protocols"]; isSet {
		if !slices.Contains(strings.Split(o.value, ","), "ipv4") || !strings.Contains(o.value, "ipv6") || !strings.Contains(o.value, "arp") {
			im.allowsMoref(o.line, "ARP always passes, and the rules alone decide IPv4 and IPv6")
		}
		im.notef(o.line, "other frames than IP and ARP are dropped; permitted_ethertypes passes them for all ports")
	}
}

// Package proxmox makes a policy of the files of Proxmox VE's firewall. docs/proxmox.md says what becomes of each part.
package proxmox

import (
	"cmp"
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"slices"
	"strings"

	"github.com/ovsfw/ovsfw/firewall/policy"
)

const clusterFile = "firewall/cluster.fw"

type importer struct {
	files   fs.FS
	cluster *fwFile
	// isEnabled is the cluster's switch for all of the firewall.
	isEnabled bool
	notes     []note
	// ends has each set and alias that has been worked out, by the line that defines it.
	ends map[line]end

	groups                  []*group
	clusterGroups, defaults map[string]*group
	blacklist               *group
	ports                   []port
}

// Import reads a copy of /etc/pve, and returns a valid policy for the NICs on a bridge. Its Notices name, with file and line,
// all that is not carried over as it was.
func Import(files fs.FS, bridge string) (*policy.Policy, error) {
	im := &importer{files: files, ends: map[line]end{}, clusterGroups: map[string]*group{}, defaults: map[string]*group{}}
	if _, err := fs.Stat(files, "firewall"); err != nil {
		return nil, errors.New("it has no directory firewall; give a copy of /etc/pve")
	}
	guests, err := im.readGuests()
	if err == nil {
		guests, err = onBridge(guests, bridge)
	}
	if err == nil {
		im.cluster, err = im.readFirewall(clusterFile, "")
	}
	if err != nil {
		return nil, err
	}
	im.isEnabled = strings.Trim(im.cluster.options["enable"].value, "0") != ""
	im.readClusterGroups()
	labels := names{}
	for _, g := range guests {
		short, _, _ := g.kind()
		label := fmt.Sprint(short, g.id)
		if policy.IsName(strings.ToLower(g.name)) {
			label = fmt.Sprintf("%.40s", g.name)
		}
		if err := im.addGuest(g, labels.take(label)); err != nil {
			return nil, err
		}
	}
	im.noteTheRest()
	p := im.policy()
	return p, p.Validate()
}

// onBridge leaves out the other NICs, and the guests that then have none.
func onBridge(guests []*guest, bridge string) ([]*guest, error) {
	others := map[string]bool{}
	for _, g := range guests {
		g.nics = slices.DeleteFunc(g.nics, func(n nic) bool {
			others[n.settings["bridge"]] = true
			return n.settings["bridge"] != bridge
		})
	}
	delete(others, "")
	switch guests = slices.DeleteFunc(guests, func(g *guest) bool { return len(g.nics) == 0 }); {
	case len(guests) > 0:
		return guests, nil
	case len(others) == 0:
		return nil, errors.New(`it has no guest with a NIC in qemu-server or lxc; those are links, so copy with "cp -rL"`)
	}
	return nil, fmt.Errorf("no NIC is on bridge %q; give --bridge with one of: %s", bridge, strings.Join(slices.Sorted(maps.Keys(others)), ", "))
}

func (im *importer) noteTheRest() {
	whole := line{file: clusterFile}
	if !im.isEnabled {
		im.notef(whole, `it lacks "enable: 1", so Proxmox filtered no guest, and every port is unfiltered`)
		return
	}
	im.allowsMoref(whole, "IGMP, IPv6 multicast discovery and whatever goes to a DHCP client's port need no rule")
	im.notef(whole, `a guest may no longer be a DHCP server without "serves: [dhcp]", nor send tags that no port names, or other frames than IP and ARP`)
	if len(im.cluster.rules) > 0 {
		im.notef(im.cluster.rules[0], "these rules and those in host.fw are the hosts' own, and stay with Proxmox")
	}
	vnets, _ := fs.Glob(im.files, "sdn/firewall/*.fw") // It fails only for a bad pattern.
	for _, name := range vnets {
		im.allowsMoref(line{file: name}, "the rules of a VNet are left out")
	}
}

// names has those that are taken.
type names map[string]bool

// take returns the name, with a number if another has it.
func (taken names) take(wanted string) string {
	name := fmt.Sprintf("%.200s", cmp.Or(wanted, "unnamed"))
	for n := 2; taken[name]; n++ {
		name = fmt.Sprintf("%.200s-%d", wanted, n)
	}
	taken[name] = true
	return name
}

// policy has the groups that are kept, and the sets and aliases that their rules name.
func (im *importer) policy() *policy.Policy {
	p := &policy.Policy{Settings: policy.Settings{OpensUnknownPorts: true}, Notices: im.sortedNotes()}
	groupNames, setNames, portNames := names{}, names{}, names{}
	isAdded := map[*policy.AddressGroup]bool{}
	for _, g := range slices.DeleteFunc(im.groups, func(g *group) bool { return !g.isKept }) {
		g.name = groupNames.take(g.name)
		written := policy.SecurityGroup{Name: g.name, Description: g.description}
		for _, r := range g.rules {
			if set := r.remote.group; set != nil {
				if !isAdded[set] {
					isAdded[set] = true
					set.Name = setNames.take(set.Name)
					p.AddressGroups = append(p.AddressGroups, *set)
				}
				r.RemoteAddressGroup = set.Name
			}
			written.Rules = append(written.Rules, r.Rule)
		}
		p.SecurityGroups = append(p.SecurityGroups, written)
	}
	for _, each := range im.ports {
		each.Name = portNames.take(each.Name)
		for _, g := range each.groups {
			each.SecurityGroups = append(each.SecurityGroups, g.name)
		}
		p.Ports = append(p.Ports, each.Port)
	}
	return p
}

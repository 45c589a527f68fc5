package proxmox

import (
	"cmp"
	"fmt"
	"io/fs"
	"maps"
	"net/netip"
	"path"
	"regexp"
	"slices"
	"strconv"
	"strings"

	"github.com/ovsfw/ovsfw/firewall/policy"
)

// A guest is a VM or a container.
type guest struct {
	id          int
	isContainer bool
	name        string
	nics        []nic
}

// A nic is a line such as "net0: virtio=BC:24:11:00:00:01,bridge=vmbr0,firewall=1".
type nic struct {
	line
	// id is such as "net0".
	id       string
	settings map[string]string
	mac      policy.MAC
}

// kind returns the guest's short and its long word, and how its interfaces begin.
func (g *guest) kind() (short, long, device string) {
	if g.isContainer {
		return "ct", "Container", "veth"
	}
	return "vm", "VM", "tap"
}

// readGuests also takes those of the cluster's other nodes, which may migrate here.
func (im *importer) readGuests() ([]*guest, error) {
	byID := map[int]*guest{}
	for _, pattern := range []string{"qemu-server/*.conf", "lxc/*.conf", "nodes/*/qemu-server/*.conf", "nodes/*/lxc/*.conf"} {
		names, _ := fs.Glob(im.files, pattern) // It fails only for a bad pattern.
		for _, name := range names {
			id, notAGuest := strconv.Atoi(strings.TrimSuffix(path.Base(name), ".conf"))
			if notAGuest != nil || byID[id] != nil {
				continue
			}
			byID[id] = &guest{id: id, isContainer: path.Base(path.Dir(name)) == "lxc"}
			if err := im.readGuest(name, byID[id]); err != nil {
				return nil, err
			}
		}
	}
	return slices.SortedFunc(maps.Values(byID), func(a, b *guest) int { return a.id - b.id }), nil
}

var nicID = regexp.MustCompile(`^net\d+$`)

func (im *importer) readGuest(file string, g *guest) error {
	lines, err := im.readLines(file)
	if err != nil {
		return err
	}
	for _, l := range lines {
		key, value, _ := strings.Cut(l.text, ":")
		switch value = strings.TrimSpace(value); {
		case strings.HasPrefix(key, "["): // Snapshots and pending changes follow.
			return nil
		case key == "template" && value == "1":
			g.nics = nil
			return nil
		case key == "name" || key == "hostname":
			g.name = value
		case nicID.MatchString(key):
			g.nics = append(g.nics, readNIC(l, key, value))
		}
	}
	return nil
}

func readNIC(at line, id, value string) nic {
	n := nic{line: at, id: id, settings: map[string]string{}}
	for setting := range strings.SplitSeq(value, ",") {
		key, value, _ := strings.Cut(strings.TrimSpace(setting), "=")
		n.settings[key] = value
		if mac, err := policy.ParseMAC(value); err == nil && strings.Contains(value, ":") { // A VM has it after the name of its model.
			n.mac = mac
		}
	}
	return n
}

func (n nic) hasFirewall() bool {
	return slices.Contains([]string{"1", "on", "yes", "true"}, n.settings["firewall"])
}

// staticIPs are those that Proxmox gives a container.
func (n nic) staticIPs() (addresses []netip.Addr) {
	for _, key := range []string{"ip", "ip6"} {
		text, _, _ := strings.Cut(n.settings[key], "/")
		if ip, err := netip.ParseAddr(text); err == nil && ip.Zone() == "" {
			addresses = append(addresses, ip)
		}
	}
	return addresses
}

// maxTrunked is the most VLANs of one NIC that get a port each.
const maxTrunked = 128

// vlans returns the "vlan" of each port that the NIC needs. 0 is for its untagged frames.
func (n nic) vlans() (vlans []uint16, err error) {
	if n.settings["trunks"] == "" || n.settings["tag"] != "" {
		vlans = []uint16{0}
	}
	for item := range strings.FieldsFuncSeq(n.settings["trunks"], func(r rune) bool { return r == ';' }) {
		from, to, _ := strings.Cut(item, "-")
		first, firstErr := strconv.ParseUint(from, 10, 16)
		last, lastErr := strconv.ParseUint(cmp.Or(to, from), 10, 16)
		if firstErr != nil || lastErr != nil || first == 0 || first > last || last > policy.HighestVLAN {
			return nil, fmt.Errorf("%.64q is not a VLAN or a range of them", item)
		}
		for vlan := uint16(first); vlan <= uint16(last); vlan++ {
			if fmt.Sprint(vlan) != n.settings["tag"] && !slices.Contains(vlans, vlan) {
				vlans = append(vlans, vlan)
			}
			if len(vlans) > maxTrunked {
				return nil, fmt.Errorf("it has more than %d VLANs", maxTrunked)
			}
		}
	}
	return vlans, nil
}

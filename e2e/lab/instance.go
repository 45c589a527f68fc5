package lab

import (
	"encoding/json"
	"fmt"
	"io"
	"net/http"
	"net/netip"
	"strings"
	"time"

	"github.com/ovsfw/ovsfw/firewall/policy"
)

// Instance is a [Guest] on a port of Neutron's, which learns its addresses from the cloud. Its
// methods do what Nova and the guest's own system would.
type Instance struct {
	*Guest
	// Port is the ID of its port, and On the host where it runs.
	Port string
	On   *OpenStack
	// Hybrid is set if Neutron has asked for it to be plugged through a Linux bridge.
	Hybrid bool
}

// Launch plugs in an instance on a new port. Its name is also its instance ID.
func (o *OpenStack) Launch(name, network string, groups ...string) *Instance {
	o.t.Helper()
	var reply struct {
		Port struct {
			ID       string
			MAC      policy.MAC `json:"mac_address"`
			FixedIPs []struct {
				Address netip.Addr `json:"ip_address"`
			} `json:"fixed_ips"`
			Details struct {
				Hybrid bool `json:"ovs_hybrid_plug"`
			} `json:"binding:vif_details"`
		}
	}
	Must(o.t, json.Unmarshal(o.Request("POST", "ports", `{"port": {"name": %q, "device_id": %[1]q, "network_id": %q,
		"security_groups": ["%s"], "binding:host_id": %q, "device_owner": "compute:lab"}}`,
		name, network, strings.Join(groups, `", "`), o.Hostname), &reply))
	i := &Instance{Guest: &Guest{NewNamespace(o.t), Address{MAC: reply.Port.MAC}, name}, Port: reply.Port.ID, On: o}
	for _, fixed := range reply.Port.FixedIPs {
		if fixed.Address.Is4() {
			i.IP = fixed.Address
		} else {
			i.IPv6 = fixed.Address
		}
	}
	tap := name
	if i.Hybrid = reply.Port.Details.Hybrid; i.Hybrid {
		tap = nameFor("tap", i.Port)
	}
	o.Host.Run("ip link add name %s up type veth peer name eth0 address %s netns %d", tap, i.MAC, i.thread)
	i.Run("ethtool -K eth0 tx off") // The userspace datapath does not finish offloaded checksums.
	i.Run("ip link set eth0 up")
	if i.Hybrid {
		o.Host.plugHybrid(i.Port, i.MAC, "")
	} else {
		o.Host.addPort(name, i.MAC, AsPort(name, i.Port))
	}
	return i
}

// Delete ends an instance that is plugged directly.
func (i *Instance) Delete() {
	i.T.Helper()
	i.On.Host.Run("ovs-vsctl --timeout=60 del-port %s", i.Name)
	i.On.Call("DELETE", "port", i.Port, "")
}

// AwaitActive waits until Neutron says that the port is.
func (i *Instance) AwaitActive() {
	i.T.Helper()
	UntilCloud(i.T, "port "+i.Name+" is active", func() bool { return i.On.Active(i.Port) })
}

// Configure forgets the guest's addresses, and waits until DHCP and a router have given it those of its port.
func (i *Instance) Configure() {
	i.T.Helper()
	i.Run("ip -4 address flush dev eth0")
	i.Sysctl("ipv6/conf/eth0/disable_ipv6", "1")
	i.Sysctl("ipv6/conf/eth0/router_solicitation_interval", "1")
	i.Sysctl("ipv6/conf/eth0/router_solicitation_max_interval", "2")
	i.Sysctl("ipv6/conf/eth0/disable_ipv6", "0")

	hook := Source(i.T, "e2e/scripts/print-lease.sh")
	var address, bits, router, mtu string
	AwaitCloud(i.T, i.Name+" has a lease", func() error {
		lease, complaint, _ := i.Try("", "busybox", "udhcpc", "-fqn", "-i", "eth0", "-t2", "-T1", "-O", "mtu", "-s", hook)
		if _, err := fmt.Sscan(lease, &address, &bits, &router, &mtu); err != nil || address != i.IP.String() {
			return fmt.Errorf("got %q, want %s: %s", lease, i.IP, complaint)
		}
		return nil
	})
	i.Feed(fmt.Sprintf("link set eth0 mtu %s\naddress add %s/%s dev eth0\nroute add default via %s\n", mtu, address, bits, router), "ip", "-batch", "-")
	if !i.IPv6.IsValid() {
		return
	}
	UntilCloud(i.T, i.Name+" has its IPv6 address", func() bool {
		return strings.Contains(i.Run("ip -6 address show dev eth0 -tentative"), " "+i.IPv6.String()+"/")
	})
}

// AskMetadata returns the instance ID that the metadata service has for the guest.
func (i *Instance) AskMetadata() (string, error) {
	client := http.Client{Timeout: 10 * time.Second, Transport: &http.Transport{DialContext: i.DialContext, DisableKeepAlives: true}}
	reply, err := client.Get("http://169.254.169.254/latest/meta-data/instance-id")
	if err != nil {
		return "", err
	}
	defer reply.Body.Close()
	id, err := io.ReadAll(reply.Body)
	return string(id), err
}

// Migrate moves the instance to the other host, with the calls of a live migration in Nova's order.
func (i *Instance) Migrate(to *OpenStack) {
	i.T.Helper()
	from, bindings := i.On, "ports/"+i.Port+"/bindings"
	to.Request("POST", bindings, `{"binding": {"host": %q}}`, to.Hostname)
	to.Call("PUT", "port", i.Port, `"binding:profile": {"migrating_to": %q}`, to.Hostname)
	to.AwaitIdleRouters() // The time that Nova takes to copy memory, Neutron has for a distributed router.
	from.Host.Run("ovs-vsctl --timeout=60 del-port %s", i.Name)
	from.Host.Run("ip link set %s netns %d", i.Name, to.Host.thread)
	to.Host.Run("ip link set %s up", i.Name)
	to.Host.addPort(i.Name, i.MAC, AsPort(i.Name, i.Port))
	to.Request("PUT", bindings+"/"+to.Hostname+"/activate", "")
	to.Request("DELETE", bindings+"/"+from.Hostname, "")
	to.Call("PUT", "port", i.Port, `"binding:profile": {}`)
	i.On = to
}

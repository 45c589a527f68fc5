package e2e

import (
	"fmt"
	"io"
	"net"
	"net/netip"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/ovsfw/ovsfw/e2e/lab"
)

// A region is two hosts with all of Neutron's agents, and a site behind each kind of router.
type region struct {
	t                *testing.T
	network, compute *node
	outside          *lab.Outside
	sites            []*site
	// own admits SSH and the streams' ports from its members and from the outside. shared belongs
	// to another project, and starts with no ingress rule. Every instance is in both.
	own, shared string
	lastPort    uint16
}

// A node is one host of a region.
type node struct {
	*host
	*lab.OpenStack
	// process is the daemon, or nil under the stock driver.
	process *lab.Process
}

// A site is a router with two networks. The guest has a floating IP, and its peer has none and
// runs on the other host.
type site struct {
	name        string
	guest, peer *lab.Instance
	floatingIP  netip.Addr
	router      string
}

// A firewallMode is the agent's firewall driver.
type firewallMode string

const (
	iptablesMode firewallMode = "iptables_hybrid"
	stockMode    firewallMode = "openvswitch"
	watcherMode  firewallMode = "noop"
	driverMode   firewallMode = "ovsfw"

	otherProject = "0123456789abcdef0123456789abcdef"
)

// The hosts are in different modes, so that one lab covers both takeovers and both ways back.
func TestOpenStackWithRoutersOnTwoHosts(t *testing.T) {
	t.Parallel()
	r := newRegion(t, stockMode)
	defer r.logOnFailure() // Deferred, because a wait that gives up ends the test at once.
	for _, step := range []struct {
		name string
		run  func()
	}{
		{"routers and guests", r.populate},
		{"stock driver", r.everythingWorks},
		{"doctor", r.doctorAgrees},
		{"takeover", func() { r.changeModesUnderTraffic(watcherMode, driverMode) }},
		{"after the takeover", r.everythingWorks},
		{"shared group", r.followsTheSharedGroup},
		{"migration to the watcher", func() { r.migrateGuests(r.network) }},
		{"migration to the driver", func() { r.migrateGuests(r.compute) }},
		{"change of modes", func() { r.changeModesUnderTraffic(driverMode, watcherMode) }},
		{"in the other modes", r.everythingWorks},
		{"shared group in the other modes", r.followsTheSharedGroup},
		{"way back", func() { r.changeModesUnderTraffic(stockMode, stockMode) }},
		{"stock driver again", r.everythingWorks},
	} {
		t.Log(time.Now().Format(time.TimeOnly), step.name)
		step.run()
		if r.awaitHealth(); t.Failed() {
			return
		}
	}
}

func newRegion(t *testing.T, mode firewallMode, settings ...string) *region {
	first := lab.NewOpenStack(t, string(mode), append([]string{lab.RoutingSettings}, settings...)...)
	first.StartRouting()
	second := first.Join(string(mode))
	second.StartRouting()
	return &region{
		t: t, outside: lab.NewOutside(first, second), lastPort: 5000,
		network: &node{host: &host{first.Host, t}, OpenStack: first},
		compute: &node{host: &host{second.Host, t}, OpenStack: second},
	}
}

func (r *region) nodes() []*node { return []*node{r.network, r.compute} }

func (r *region) logOnFailure() {
	if !r.t.Failed() {
		return
	}
	for _, n := range r.nodes() {
		for _, service := range []string{"neutron", "agent", "l3", "dhcp", "metadata", "ovsfw"} {
			log := n.Log(service)
			r.t.Logf("the log of %s on %s ends:\n%s", service, n.Hostname, log[max(0, len(log)-4000):])
		}
	}
}

func (r *region) populate() {
	api := r.network
	for _, n := range r.nodes() {
		n.AwaitRouting()
	}
	own := api.Call("POST", "security_group", "", `"name": "own"`)
	r.own, r.shared = fmt.Sprint(own["id"]), api.Create("security_group", `"name": "shared", "project_id": %q`, otherProject)
	api.Create("rbac_policy", `"object_type": "security_group", "object_id": %q, "action": "access_as_shared", "target_tenant": %q`,
		r.shared, own["project_id"])
	const ssh, streams = `"protocol": "tcp", "port_range_min": 22, "port_range_max": 22`, `"protocol": "udp", "port_range_min": 5000, "port_range_max": 5999`
	members, outside := fmt.Sprintf(`"remote_group_id": %q`, r.own), `"remote_ip_prefix": "`+lab.OutsideAddress+`/32"`
	for _, rule := range [][2]string{{ssh, members}, {ssh, members + `, "ethertype": "IPv6"`}, {ssh, outside}, {streams, members}, {streams, outside}} {
		api.Create("security_group_rule", `"direction": "ingress", "security_group_id": %q, %s, %s`, r.own, rule[0], rule[1])
	}
	r.outside.Listen(":80", tellAddress)
	r.sites = []*site{r.newSite("legacy", 1, `"distributed": false`), r.newSite("dvr", 3, `"distributed": true`)}
	for _, s := range r.sites {
		s.guest.AwaitActive()
		s.peer.AwaitActive()
	}
}

// newSite uses the networks 10.N.0.0/24 and fd00:N::/64, for the number and the next.
func (r *region) newSite(name string, number int, kind string) *site {
	api := r.network
	router := api.Create("router", `"name": %q, %s, "external_gateway_info": {"network_id": %q}`, name, kind, r.outside.Network)
	launch := func(on *node, role string, number int) *lab.Instance {
		network := api.Create("network", `"name": "%s-%s"`, name, role)
		for _, subnet := range []string{
			`"ip_version": 4, "cidr": "10.%d.0.0/24"`,
			`"ip_version": 6, "cidr": "fd00:%d::/64", "ipv6_ra_mode": "slaac", "ipv6_address_mode": "slaac"`,
		} {
			id := api.Create("subnet", subnet+`, "network_id": %q`, number, network)
			api.Request("PUT", "routers/"+router+"/add_router_interface", `{"subnet_id": %q}`, id)
		}
		instance := on.Launch(name+"-"+role, network, r.own, r.shared)
		for _, port := range []string{":22", ":23", ":443"} {
			instance.Listen(port, tellAddress)
		}
		return instance
	}
	s := &site{name: name, router: router, guest: launch(r.compute, "guest", number), peer: launch(r.network, "peer", number+1)}
	floating := api.Call("POST", "floatingip", "", `"floating_network_id": %q, "port_id": %q`, r.outside.Network, s.guest.Port)
	s.floatingIP = ip(fmt.Sprint(floating["floating_ip_address"]))
	return s
}

// tellAddress answers a connection with the address that it came from.
func tellAddress(conn net.Conn) { fmt.Fprint(conn, conn.RemoteAddr().(*net.TCPAddr).IP) }

// connect returns the address under which the server saw the client.
func connect(client *lab.Namespace, server netip.Addr, port uint16) (string, error) {
	conn, err := client.Dial(netip.AddrPortFrom(server, port).String(), 500*time.Millisecond)
	if err != nil {
		return "", err
	}
	defer conn.Close()
	_ = conn.SetDeadline(time.Now().Add(5 * time.Second))
	seenAs, err := io.ReadAll(conn)
	return string(seenAs), err
}

// reaches waits until a connection works, and comes from an address that begins with seenAs.
func (r *region) reaches(what string, client *lab.Namespace, server netip.Addr, port uint16, seenAs string) {
	r.t.Helper()
	lab.AwaitCloud(r.t, what, func() error {
		got, err := connect(client, server, port)
		if err == nil && !strings.HasPrefix(got, seenAs) {
			return fmt.Errorf("it came from %q, and not from %s", got, seenAs)
		}
		return err
	})
}

func (r *region) isKeptOut(what string, client *lab.Namespace, server netip.Addr, port uint16) {
	r.t.Helper()
	if _, err := connect(client, server, port); err == nil {
		r.t.Errorf("%s reached port %d, which no rule opens", what, port)
	}
}

func (r *region) everythingWorks() {
	for _, s := range r.sites {
		r.siteWorks(s)
	}
}

func (r *region) siteWorks(s *site) {
	for _, instance := range []*lab.Instance{s.guest, s.peer} {
		instance.Configure()
		lab.AwaitCloud(r.t, instance.Name+" reaches metadata", func() error {
			id, err := instance.AskMetadata()
			if err == nil && id != instance.Name {
				return fmt.Errorf("the answer is %q", id)
			}
			return err
		})
	}
	guest, peer, outside := s.guest.Namespace, s.peer.Namespace, r.outside.Namespace
	r.reaches(s.name+": the guest reaches the other network", guest, s.peer.IP, 22, s.guest.IP.String())
	r.reaches(s.name+": the guest reaches it by IPv6", guest, s.peer.IPv6, 22, s.guest.IPv6.String())
	r.reaches(s.name+": the peer reaches the guest", peer, s.guest.IP, 22, s.peer.IP.String())
	r.reaches(s.name+": the guest reaches the outside", guest, ip(lab.OutsideAddress), 80, s.floatingIP.String())
	r.reaches(s.name+": the peer reaches the outside by SNAT", peer, ip(lab.OutsideAddress), 80, "203.0.113.")
	r.reaches(s.name+": the outside reaches the floating IP", outside, s.floatingIP, 22, lab.OutsideAddress)
	r.isKeptOut(s.guest.Name, guest, s.peer.IP, 23)
	r.isKeptOut(s.guest.Name+" by IPv6", guest, s.peer.IPv6, 23)
	r.isKeptOut(s.name+": the outside", outside, s.floatingIP, 23)
}

func (r *region) doctorAgrees() {
	for _, n := range r.nodes() {
		contains(r.t, n.doctor(), "Neutron's exchanges", "verdicts")
	}
}

// doctor returns the findings, of which none may be a failure.
func (n *node) doctor() string {
	n.t.Helper()
	return n.fwctl("doctor --os-cloud lab --transport-url-file %s --agent-config %[1]s", n.Config)
}

// followsTheSharedGroup has the group's owner open a port and close it again.
func (r *region) followsTheSharedGroup() {
	s := r.sites[0]
	r.isKeptOut(s.guest.Name, s.guest.Namespace, s.peer.IP, 443)
	rule := r.network.Create("security_group_rule", `"direction": "ingress", "security_group_id": %q, "remote_group_id": %[1]q,
		"project_id": %q, "protocol": "tcp", "port_range_min": 443, "port_range_max": 443`, r.shared, otherProject)
	r.reaches("the new rule holds for the peer", s.guest.Namespace, s.peer.IP, 443, s.guest.IP.String())
	r.reaches("the new rule holds for the guest", s.peer.Namespace, s.guest.IP, 443, s.peer.IP.String())
	r.network.Call("DELETE", "security_group_rule", rule, "")
	lab.UntilCloud(r.t, "the rule is gone from both hosts", func() bool {
		_, toPeer := connect(s.guest.Namespace, s.peer.IP, 443)
		_, toGuest := connect(s.peer.Namespace, s.guest.IP, 443)
		return toPeer != nil && toGuest != nil
	})
}

func (r *region) migrateGuests(to *node) {
	for _, s := range r.sites {
		s.guest.Migrate(to.OpenStack)
	}
	for _, s := range r.sites {
		s.guest.AwaitActive()
	}
	r.everythingWorks()
}

func (r *region) changeModesUnderTraffic(onNetwork, onCompute firewallMode) {
	r.underRoutedStreams(func() {
		r.network.changeMode(onNetwork)
		r.compute.changeMode(onCompute)
		r.awaitHealth()
	})
}

// underRoutedStreams wants work to lose no packet through either router, and to leak none.
func (r *region) underRoutedStreams(work func()) {
	// Whenever a link of its host changes, as when a router is plugged in, the userspace datapath
	// reads its routes anew and drops what crosses a tunnel meanwhile. That loss is not the firewall's.
	for _, n := range r.nodes() {
		n.AwaitIdleRouters()
	}
	allowed, denied := map[string]*lab.Datagrams{}, map[string]*lab.Datagrams{}
	stream := func(from, to *lab.Namespace, address netip.Addr, offset uint16) *lab.Datagrams {
		r.lastPort++
		return from.SendDatagrams(to, netip.AddrPortFrom(address, r.lastPort+offset))
	}
	const pastTheRule = 1000
	for _, s := range r.sites {
		guest, peer, outside := s.guest.Namespace, s.peer.Namespace, r.outside.Namespace
		allowed[s.name+": guest to peer"] = stream(guest, peer, s.peer.IP, 0)
		allowed[s.name+": peer to guest"] = stream(peer, guest, s.guest.IP, 0)
		allowed[s.name+": outside to guest"] = stream(outside, guest, s.floatingIP, 0)
		allowed[s.name+": peer to outside"] = stream(peer, outside, ip(lab.OutsideAddress), 0)
		denied[s.name+": guest to peer"] = stream(guest, peer, s.peer.IP, pastTheRule)
		denied[s.name+": outside to guest"] = stream(outside, guest, s.floatingIP, pastTheRule)
	}
	work()
	for name, stream := range allowed {
		if err := stream.Stop(); err != nil {
			r.t.Errorf("%s: %v", name, err)
		}
	}
	for name, stream := range denied {
		stream.Halt()
		equal(r.t, name+": leaked packets", stream.Arrived(), 0)
	}
}

// changeMode follows docs/openstack.md.
func (n *node) changeMode(mode firewallMode) {
	n.StopService("agent")
	if n.process != nil {
		n.process.Stop(syscall.SIGTERM)
	}
	switch mode {
	case watcherMode:
		n.process = n.daemon("--os-cloud lab --transport-url-file %s", n.Config)
		n.awaitHealth(true, "")
	case driverMode:
		n.process = n.daemon("--driver-socket %s", n.DriverSocket)
	case stockMode:
		n.process = nil
		n.fwctl("step-aside")
	}
	n.UseDriver(string(mode))
	n.StartService("agent")
	if mode == stockMode {
		n.fwctl("remove")
		n.hasNoFlowOfOurs()
	}
}

func (r *region) awaitHealth() {
	r.t.Helper()
	for _, n := range r.nodes() {
		if n.process != nil {
			status := n.awaitHealth(true, "")
			equal(r.t, "warnings on "+n.Hostname, fmt.Sprint(status.Warnings), "[]")
		}
	}
}

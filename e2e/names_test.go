package e2e

import (
	"fmt"
	"io"
	"net"
	"net/netip"
	"slices"
	"strings"
	"sync"
	"syscall"
	"testing"
	"time"

	"github.com/gopacket/gopacket/layers"
	"github.com/miekg/dns"

	"github.com/ovsfw/ovsfw/e2e/lab"
	"github.com/ovsfw/ovsfw/firewall/frame"
	"github.com/ovsfw/ovsfw/firewall/report"
	"github.com/ovsfw/ovsfw/fixtures/frametest"
)

const (
	namesTop   = "resolvers: [10.0.0.53, 'fd00::53']\naddress_groups: [{name: mirrors, names: [mirror.example.org, '*.sites.example.org']}]"
	askAnyone  = "{direction: egress, ethertype: both, protocol: [tcp, udp], ports: domain},"
	namesRules = askAnyone + "{direction: egress, ethertype: both, protocol: [tcp, udp], ports: [http, 7], remote_address_group: mirrors},"
)

// A namesWorld has real guests: a, which may reach the mirrors, and a resolver that is every web server too.
type namesWorld struct {
	*host
	a        *lab.Guest
	resolver *lab.Resolver
	path     string
}

func newNamesWorld(t *testing.T) *namesWorld {
	h := newHost(t)
	w := &namesWorld{host: h, a: h.PlugGuest("a", 1, "tag=5"), resolver: h.NewResolver()}
	w.resolver.Route(w.a)
	w.resolver.Listen(":7", func(conn net.Conn) { _, _ = io.Copy(conn, conn) })
	w.resolver.Listen(":80", func(conn net.Conn) {
		_, _ = conn.Read(make([]byte, 4096))
		_, _ = fmt.Fprintf(conn, "HTTP/1.0 200 OK\r\n\r\n%s\n", conn.LocalAddr())
	})
	w.path = h.file(spec{top: namesTop, a: namesRules})
	return w
}

func (w *namesWorld) start(flags string) *lab.Process {
	daemon := w.daemon("-f %s %s", w.path, flags)
	w.converge(w.path)
	w.awaitListening(true)
	return daemon
}

func (h *host) awaitListening(listens bool) {
	lab.Until(h.t, "the flows know whether a daemon listens", func() bool {
		return strings.Contains(h.Run("ovs-ofctl dump-flows br-int table=215"), "hard_timeout") == listens
	})
	if lab.OnKernel {
		h.Run("ovs-appctl revalidator/wait")
	}
	lab.Drain()
}

// lookUp returns the records of one answer.
func (w *namesWorld) lookUp(network, name string) []dns.RR {
	w.t.Helper()
	var conn net.Conn
	lab.Must(w.t, w.a.Do(func() (err error) {
		conn, err = net.DialTimeout(network[:3], map[bool]string{false: "10.0.0.53:53", true: "[fd00::53]:53"}[strings.HasSuffix(network, "6")], 30*time.Second)
		return err
	}))
	defer conn.Close()
	answer, _, err := (&dns.Client{Timeout: 30 * time.Second}).ExchangeWithConn(new(dns.Msg).SetQuestion(name+".", dns.TypeA).SetEdns0(4096, false), &dns.Conn{Conn: conn})
	lab.Must(w.t, err)
	return answer.Answer
}

func (w *namesWorld) reaches(ip string, expected bool) {
	w.t.Helper()
	conn, err := w.a.Dial(net.JoinHostPort(ip, "7"), map[bool]time.Duration{false: 300 * time.Millisecond, true: 30 * time.Second}[expected])
	if equal(w.t, "a reaches "+ip, err == nil, expected); err == nil {
		_ = conn.Close()
	}
}

// wantNoDrops shows that first packets have passed, which TCP would otherwise hide by sending them again.
func (w *namesWorld) wantNoDrops() {
	w.t.Helper()
	w.Settle()
	equal(w.t, "packets without a rule", jsonOf[report.Counters](w.host, "counters a").Ports[0].Drops["no_rule"], 0)
}

func TestNamesOpenWhatCurlIsTold(t *testing.T) {
	w := newNamesWorld(t)
	w.start("")
	fetches := 1000
	if lab.OnKernel {
		fetches = 20
	}
	const perAddress = 5
	servers := map[string]bool{}
	for n := range fetches / perAddress {
		w.resolver.Serve("203.0.113.%d edge.cdn.example.net\n2001:db8::%[1]d edge.cdn.example.net\n198.51.100.9 other.example.org\n", 1+n)
		settings := []string{"nameserver 10.0.0.53", "nameserver fd00::53\noptions use-vc", "nameserver fd00::53", "nameserver 10.0.0.53\noptions use-vc"}[n%4]
		script := fmt.Sprintf(`mount --bind "$0" /etc/resolv.conf; for n in $(seq %d); do curl -fsS --noproxy '*' --max-time 60 -%d http://mirror.example.org/; done`, perAddress, 4+n/2%2*2)
		for server := range strings.Lines(w.a.Feed("", "unshare", "--mount", "sh", "-ec", script, w.WriteFile("resolv.conf", settings+"\n"))) {
			servers[server] = true
		}
	}
	equal(t, "servers", len(servers), fetches/perAddress)
	w.wantNoDrops()

	equal(t, "records of another name", len(w.lookUp("udp", "other.example.org")), 1)
	w.reaches("198.51.100.9", false)
	w.reaches("203.0.113.254", false)
	contains(t, w.fwctl("status"), "mirror.example.org  203.0.113.1 ")
	contains(t, w.fwctl("explain --from a --to 203.0.113.1 --port http"), "allow: tcp", "its address by the name mirror.example.org", "switch: agrees")
	contains(t, w.fwctl("explain --from a --to other.example.org --port http"), "drop: tcp")
}

func TestNamesHoldALargeAnswerAndOneThatWasTriedInVain(t *testing.T) {
	w := newNamesWorld(t)
	w.start("")
	var hosts string
	for n := range 120 {
		hosts += fmt.Sprintf("203.0.113.%d udp.sites.example.org\n203.0.113.%d udp6.sites.example.org\n", 1+n, 121+n)
	}
	w.resolver.Serve("%s198.51.100.1 one.sites.example.org\n", hosts)
	for _, network := range []string{"udp", "udp6"} {
		records := w.lookUp(network, network+".sites.example.org")
		equal(t, "records in fragments over "+network, len(records), 120)
		w.reaches(records[119].(*dns.A).A.String(), true)
	}
	equal(t, "records over TCP", len(w.lookUp("tcp", "udp.sites.example.org")), 120)
	equal(t, "addresses", len(w.status().Resolved), 240)
	w.wantNoDrops()

	// The datapath's cache now has a drop for the address.
	w.reaches("198.51.100.1", false)
	w.Settle()
	w.reaches("198.51.100.1", false)
	w.lookUp("udp", "one.sites.example.org")
	equal(t, "the first datagram passes", w.a.Echoes(w.resolver.Guest, netip.MustParseAddr("198.51.100.1"), 7, 10, false), true)
}

func TestNamesOutliveTheirTimeInAConnectionAndNeedNoDaemon(t *testing.T) {
	w := newNamesWorld(t)
	daemon := w.start("--keep-names 1s")
	w.resolver.Serve("203.0.113.1 used.sites.example.org\n203.0.113.2 idle.sites.example.org\n203.0.113.3 later.sites.example.org\n")
	w.lookUp("udp", "used.sites.example.org")
	conn, err := w.a.Dial("203.0.113.1:7", 30*time.Second)
	lab.Must(t, err)
	defer conn.Close()
	echoes := func() {
		t.Helper()
		lab.Must(t, conn.SetDeadline(time.Now().Add(30*time.Second)))
		_, err := conn.Write([]byte("."))
		lab.Must(t, err)
		_, err = conn.Read(make([]byte, 1))
		lab.Must(t, err)
	}
	w.lookUp("udp", "idle.sites.example.org")
	lab.Until(t, "the idle address has gone", func() bool { return len(w.status().Resolved) == 1 })
	echoes()
	w.converge(w.path)
	w.reaches("203.0.113.2", false)

	daemon.Stop(syscall.SIGTERM)
	equal(t, "records without a daemon", len(w.lookUp("udp", "later.sites.example.org")), 1)
	contains(t, fmt.Sprint(w.status().Problems), "daemon")
	w.apply(spec{top: strings.Replace(namesTop, "mirrors", "renamed", 1), a: strings.Replace(namesRules, "mirrors", "renamed", 1)})
	echoes()

	for _, signal := range []syscall.Signal{syscall.SIGSTOP, syscall.SIGKILL} {
		daemon = w.start("")
		lab.Must(t, daemon.Process.Signal(signal))
		w.awaitListening(false)
		equal(t, "records after "+signal.String(), len(w.lookUp("tcp", "later.sites.example.org")), 1)
		daemon.Stop(syscall.SIGKILL)
	}
	echoes()
	w.reaches("203.0.113.1", true)
}

// A handResolver plays the resolver by hand, at the port out.
type handResolver struct {
	*world
	mu        sync.Mutex
	delivered map[uint16]bool
	lookups   uint16
}

func newHandResolver(w *world) *handResolver {
	e := &handResolver{world: w, delivered: map[uint16]bool{}}
	for _, vm := range []*lab.VM{w.a, w.b} {
		vm.Answer(func(data []byte) []byte {
			e.mu.Lock()
			defer e.mu.Unlock()
			e.delivered[frame.Read(data).DestinationPort] = true
			return nil
		})
	}
	return e
}

// ask returns when the resolver has the question.
func (e *handResolver) ask(vm *lab.VM, resolver, name string) frametest.Lookup {
	e.lookups++
	l := frametest.Lookup{
		Client: frametest.End{MAC: vm.MAC, IP: vm.IP}, Resolver: frametest.End{MAC: e.out.MAC, IP: netip.MustParseAddr(resolver)},
		Port: layers.UDPPort(50000 + e.lookups), ID: e.lookups, Name: name,
	}
	vm.SendFrame(l.Question())
	e.passes(vm, e.out, udp(vm, e.out, 53))
	return l
}

func (e *handResolver) answer(l frametest.Lookup, records ...string) {
	e.out.SendFrame(l.Answer(records...))
	lab.Until(e.t, "the answer is delivered", func() bool {
		e.mu.Lock()
		defer e.mu.Unlock()
		return e.delivered[uint16(l.Port)]
	})
}

func (e *handResolver) addresses() (all []string) {
	for _, r := range e.status().Resolved {
		all = append(all, r.Name+" "+r.Address.String())
	}
	return all
}

func TestNamesTakeNoForgedOrForeignAnswer(t *testing.T) {
	w := newWorld(t)
	path := w.file(spec{top: namesTop, a: namesRules, b: anyOut, portB: "anti_spoofing: mac"})
	w.daemon("-f %s", path)
	w.converge(path)
	w.awaitListening(true)
	e := newHandResolver(w)
	const name, resolver = "mirror.example.org", "10.0.0.53"

	e.answer(e.ask(w.a, "10.0.0.54", name), name+". A 192.0.2.1")
	e.answer(e.ask(w.b, resolver, name), name+". A 192.0.2.2")
	e.answer(e.ask(w.a, resolver, "evil.example.com"), name+". A 192.0.2.3")
	e.answer(e.ask(w.a, resolver, name), "evil.example.com. A 192.0.2.4")
	wrongID := e.ask(w.a, resolver, name)
	wrongID.ID += 1000
	e.answer(wrongID, name+". A 192.0.2.5")
	unasked := wrongID
	unasked.Port += 1000
	w.out.SendFrame(unasked.Answer(name + ". A 192.0.2.6"))
	byANeighbour := e.ask(w.a, resolver, name)
	byANeighbour.Resolver.MAC = w.b.MAC
	w.b.SendFrame(byANeighbour.Answer(name + ". A 192.0.2.7"))
	lab.Until(t, "the neighbour's answer is dropped", func() bool { return jsonOf[report.Counters](w.host, "counters b").Ports[0].Drops["spoofed"] == 1 })

	e.answer(e.ask(w.a, resolver, name), name+". CNAME edge.example.net.", "edge.example.net. A 192.0.2.8")
	w.passes(w.a, w.out, towards(udp(w.a, w.out, 7), "192.0.2.8"))
	e.answer(e.ask(w.a, resolver, "edge.example.net"), "edge.example.net. A 192.0.2.9")
	w.passes(w.a, w.out, towards(udp(w.a, w.out, 7), "192.0.2.9"))
	if got := e.addresses(); !slices.Equal(got, []string{name + " 192.0.2.8", name + " 192.0.2.9"}) {
		t.Errorf("the names have %q", got)
	}
	for n := range 7 {
		w.drops(w.a, w.out, towards(udp(w.a, w.out, 7), fmt.Sprint("192.0.2.", 1+n)))
	}
}

func TestNamesMoveWithAVMOnATrunk(t *testing.T) {
	source := newWorld(t)
	destination := &host{lab.NewSwitch(t), t}
	moved := &world{destination, destination.Plug("a", 1, "tag=5"), destination.Plug("b", 2, "tag=5"), destination.Plug("out", 100, "tag=5")}
	for _, w := range []*world{source, moved} {
		w.Run("ovs-vsctl clear Port a tag")
		path := w.file(spec{top: namesTop, a: namesRules, portA: "vlan: 5"})
		w.daemon("-f %s", path)
		w.converge(path)
		w.awaitListening(true)
	}
	lookup := frametest.Lookup{
		Client: frametest.End{MAC: source.a.MAC, IP: source.a.IP}, Resolver: frametest.End{MAC: source.out.MAC, IP: netip.MustParseAddr("10.0.0.53")},
		Port: 50000, Name: "mirror.example.org",
	}
	tags := make(chan uint16, 10)
	source.a.Answer(func(data []byte) []byte {
		tags <- frame.Read(data).VLAN()
		return nil
	})
	source.out.Answer(func([]byte) []byte { return lookup.Answer("mirror.example.org. A 192.0.2.8") })
	source.a.SendFrame(slices.Insert(lookup.Question(), 12, 0x81, 0, 0, 5))
	lab.Until(t, "the answer is delivered", func() bool { return len(tags) > 0 })
	equal(t, "its tag", <-tags, 5)
	source.out.Answer(nil)
	source.a.Answer(nil)
	first := tagged(towards(udp(source.a, source.out, 7), "192.0.2.8"), 5)
	source.passes(source.a, source.out, first)

	moved.Feed(source.fwctl("connections --export a"), moved.command("connections --import -")...)
	moved.passes(moved.out, moved.a, first.Reply())
	moved.passes(moved.a, moved.out, first)
}

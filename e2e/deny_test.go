package e2e

import (
	"encoding/json"
	"errors"
	"fmt"
	"net"
	"os"
	"slices"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/ovsfw/ovsfw/e2e/lab"
	"github.com/ovsfw/ovsfw/firewall/policy"
	"github.com/ovsfw/ovsfw/firewall/report"
)

func TestConntrackDenialCutsBothWaysAndStaysCut(t *testing.T) {
	w := newWorld(t)
	open := spec{a: anyOut + anyIn, b: anyOut + anyIn}
	w.apply(open)
	ssh, tunnel, ike := w.open(w.out, w.a, tcp(w.out, w.a, 22)), w.open(w.out, w.a, ipip(w.out, w.a)), w.open(w.out, w.a, packet(w.out, w.a, policy.UDP, 500, 500))
	own, neighbours := w.open(w.a, w.out, udp(w.a, w.out, 53)), w.open(w.b, w.a, tcp(w.b, w.a, 22))

	denying := open
	denying.a += "{direction: ingress, action: drop, remote_ip_prefix: 10.0.0.100},"
	w.apply(denying)
	for range 2 {
		for _, inward := range []lab.Packet{ssh, tunnel, ike} {
			w.isCut(w.a, w.out, inward.Reply())
		}
		contains(t, w.fwctl("sweep"), "3 marked entries: 0 cleared, 3 kept")
		contains(t, w.fwctl("sweep -f %s", w.file(denying)), "3 marked entries: 0 cleared, 3 kept")
	}
	w.drops(w.out, w.a, flooded(udp(w.out, w.a, 137)))
	w.passes(w.b, w.a, flooded(udp(w.b, w.a, 137)))
	w.passes(w.out, w.a, own.Reply())
	w.passes(w.b, w.a, neighbours)
	lab.Until(t, "the drops are counted", func() bool { return jsonOf[report.Counters](w.host, "counters").Ports[0].Drops["denied"] > 0 })
	equal(t, "marks cleared once the rule has gone", w.apply(open).MarksCleared, 3)

	denying.groupA = "stateful: false"
	w.apply(denying)
	w.drops(w.out, w.a, udp(w.out, w.a, 53))
	w.passes(w.b, w.a, udp(w.b, w.a, 53))
}

// A label says in which remote a connection's peer was found. It must not outlive that, or the rule.
func TestConntrackLabelsRecallNoStaleMember(t *testing.T) {
	w := newWorld(t)
	with := func(rule string, members string) spec {
		return spec{a: rule, top: "address_groups: [{name: peers, addresses: [" + members + "]}]"}
	}
	rule := "{direction: ingress, protocol: ipip, remote_address_group: peers},"
	w.apply(with(rule, "10.0.0.100, 10.0.0.7"))
	tunnel := w.open(w.out, w.a, ipip(w.out, w.a))
	for range 2 { // The first label comes round again.
		equal(t, "labelled entries", len(w.Conntrack("labels=")), 1)
		w.apply(with(rule, "10.0.0.7"))
		w.isCut(w.out, w.a, tunnel)
		w.apply(with(rule, "10.0.0.100"))
		w.goesOn(w.a, w.out, tunnel.Reply())
		w.apply(with(rule, "10.0.0.100, 10.0.0.7"))
		w.goesOn(w.out, w.a, tunnel)
	}
	w.apply(with(strings.Replace(rule, "ipip", "gre", 1), "10.0.0.100, 10.0.0.7"))
	w.isCut(w.out, w.a, tunnel)
}

func TestEditsOfDropRulesLoseAndLeakNothing(t *testing.T) {
	w := newWorld(t)
	// Out's tunnel is allowed throughout. B's is denied throughout, by a rule that keeps moving.
	version := func(n int) spec {
		s := spec{a: ipipIn, b: anyOut, top: fmt.Sprintf("address_groups: [{name: bad, addresses: [10.0.0.2, 10.1.%d.0/24]}]", n%250)}
		s.a += []string{
			"{direction: ingress, action: drop, remote_group: b},",
			"{direction: ingress, action: reject, protocol: ipip, remote_ip_prefix: 10.0.0.0/30},",
			"{direction: ingress, action: drop, remote_address_group: bad, log: true},",
		}[n%3]
		if n%2 == 0 {
			s.a += fmt.Sprintf("{direction: ingress, action: drop, protocol: tcp, ports: %d},", 1+n)
		}
		return s
	}
	path := w.file(version(0))
	daemon := w.daemon("-f %s --log-file %s/packets", path, w.Dir)
	w.converge(path)
	tunnel := w.open(w.out, w.a, ipip(w.out, w.a))
	inward, outward, denied := w.out.Stream(w.a, tunnel), w.a.Stream(w.out, tunnel.Reply()), w.b.Stream(w.a, ipip(w.b, w.a))
	for n := 1; n <= scale("OVSFW_EDITS", 1000); n++ {
		commits := daemon.Commits()
		w.file(version(n))
		lab.Must(t, daemon.Process.Signal(syscall.SIGHUP))
		lab.Until(t, "the edit is committed", func() bool { return daemon.Commits() > commits })
	}
	for name, stream := range map[string]*lab.Stream{"inward": inward, "outward": outward} {
		sent, arrived := stream.Stop()
		equal(t, name+" packets lost", sent-arrived, 0)
	}
	sent, arrived := denied.Stop()
	equal(t, fmt.Sprint("packets leaked of ", sent), arrived, 0)
}

func TestRejectAnswersRealClients(t *testing.T) {
	h := newHost(t)
	a, out := h.PlugGuest("a", 1, "tag=5"), h.PlugGuest("out", 100, "tag=5")
	for _, guest := range []*lab.Guest{a, out} {
		guest.Sysctl("ipv6/conf/eth0/disable_ipv6", "0")
		guest.Run("ip addr add %s/64 dev eth0 nodad", guest.IPv6)
		guest.Listen(":25", func(net.Conn) {})
	}
	path := h.file(spec{a: anyOut + anyIn + "{direction: egress, action: reject, protocol: tcp, ports: 25}," +
		"{direction: ingress, action: reject, protocol: tcp, ports: 25-26}, {direction: ingress, action: reject, protocol: udp}," +
		"{direction: ingress, action: drop, protocol: tcp, ports: 26},"})
	h.fwctl("apply -f %s", path)
	isSilent := func(port string) {
		_, err := out.Dial(net.JoinHostPort(a.IP.String(), port), 500*time.Millisecond)
		equal(t, fmt.Sprint("a time-out, and not ", err), os.IsTimeout(err) || errors.Is(err, os.ErrDeadlineExceeded), true)
	}
	isSilent("25") // No daemon is there to answer.

	h.daemon("-f %s", path)
	h.converge(path)
	for _, way := range [][2]*lab.Guest{{a, out}, {out, a}} {
		for _, address := range []string{way[1].IP.String(), way[1].IPv6.String()} {
			_, err := way[0].Dial(net.JoinHostPort(address, "25"), 30*time.Second)
			equal(t, fmt.Sprint("a refusal, and not ", err), errors.Is(err, syscall.ECONNREFUSED), true)
		}
	}
	for address, prohibited := range map[string]error{a.IP.String(): syscall.EHOSTUNREACH, a.IPv6.String(): syscall.EACCES} {
		err := out.Do(func() error {
			conn, err := net.Dial("udp", net.JoinHostPort(address, "53"))
			if err != nil {
				return err
			}
			defer conn.Close()
			_, _ = conn.Write([]byte("?"))
			_ = conn.SetReadDeadline(time.Now().Add(30 * time.Second))
			_, err = conn.Read(make([]byte, 1))
			return err
		})
		equal(t, fmt.Sprint(prohibited, ", and not ", err), errors.Is(err, prohibited), true)
	}
	isSilent("26") // Drop beats reject.
}

type logLine struct {
	Port, Direction, Verdict, Reason, Group, Rule, Protocol, Source, Destination string
	DestinationPort                                                              int  `json:"destination_port"`
	LeftOut                                                                      int  `json:"left_out"`
	Answered                                                                     bool `json:"answered"`
}

func readLog(t *testing.T, path string) (lines []logLine) {
	text, _ := os.ReadFile(path) // It may not be there yet.
	for entry := range strings.Lines(string(text)) {
		if strings.HasSuffix(entry, "\n") {
			var line logLine
			lab.Must(t, json.Unmarshal([]byte(entry), &line))
			lines = append(lines, line)
		}
	}
	return lines
}

func TestConntrackLogNamesEachRuleOrReason(t *testing.T) {
	w := newWorld(t)
	log := w.Dir + "/packets.log"
	path := w.file(spec{
		a: anyOut + in("tcp", "[22, 80]") + "{direction: ingress, protocol: tcp, ports: 22, log: true}," +
			"{direction: egress, action: reject, protocol: tcp, ports: 25, log: true},", portA: "log_drops: true",
		b: in("tcp", 80) + "{direction: ingress, action: drop, protocol: udp, ports: 161},", portB: "mode: audit",
	})
	w.daemon("-f %s --log-file %s", path, log)
	w.converge(path)

	w.open(w.out, w.a, tcp(w.out, w.a, 80))
	w.open(w.out, w.a, tcp(w.out, w.a, 22))
	w.drops(w.a, w.out, tcp(w.a, w.out, 25))
	w.drops(w.out, w.a, udp(w.out, w.a, 53).With(func(p *lab.Packet) { p.Padding = 3000 }))
	w.drops(w.a, w.out, sourced(udp(w.a, w.out, 53), "10.0.0.77"))
	w.open(w.out, w.b, tcp(w.out, w.b, 80))
	w.goesOn(w.out, w.b, w.open(w.out, w.b, tcp(w.out, w.b, 443)))
	w.passes(w.out, w.b, udp(w.out, w.b, 161))
	w.passes(w.out, w.b, tcp(w.out, w.b, 23))
	w.passes(w.b, w.out, tcp(w.out, w.b, 23).Reply().With(func(p *lab.Packet) { p.Flags, p.Seq = lab.RST|lab.ACK, 0 }))
	w.drops(w.b, w.out, sourced(udp(w.b, w.out, 53), "10.0.0.77"))
	const a, b, out = "10.0.0.1", "10.0.0.2", "10.0.0.100"
	want := []logLine{
		{"a", "ingress", "allow", "rule", "a", "", "tcp", out, a, 22, 0, false},
		{"a", "egress", "reject", "rule", "a", "", "tcp", a, out, 25, 0, false},
		{"a", "ingress", "drop", "no_rule", "", "", "udp", out, a, 53, 0, false},
		{"a", "egress", "drop", "spoofed", "", "", "udp", "10.0.0.77", out, 53, 0, false},
		{"b", "ingress", "audit", "no_rule", "", "", "tcp", out, b, 443, 0, false},
		{"b", "ingress", "audit", "no_rule", "", "", "tcp", out, b, 443, 0, true},
		{"b", "ingress", "audit", "rule", "b", "", "udp", out, b, 161, 0, false},
		{"b", "ingress", "audit", "no_rule", "", "", "tcp", out, b, 23, 0, false},
	}
	lab.Until(t, "the lines are there", func() bool { return len(readLog(t, log)) >= len(want) })
	got := readLog(t, log)
	for i, line := range got {
		if line.Reason == "rule" {
			contains(t, line.Rule, line.Direction, fmt.Sprint(line.Protocol, " ", line.DestinationPort))
		}
		got[i].Rule = ""
	}
	byText := func(x, y logLine) int { return strings.Compare(fmt.Sprint(x), fmt.Sprint(y)) }
	if !slices.Equal(slices.SortedFunc(slices.Values(got), byText), slices.SortedFunc(slices.Values(want), byText)) {
		t.Errorf("got  %+v\nwant %+v", got, want)
	}

	lab.Must(t, os.Rename(log, log+".1"))
	before := jsonOf[report.Counters](w.host, "counters").Ports[0].Drops["no_rule"]
	lab.Eventually(t, "a flood is in the new file, in part as a count", func() error {
		if !slices.ContainsFunc(readLog(t, log), func(l logLine) bool { return l.LeftOut > 0 }) {
			for range 300 {
				w.out.Send(udp(w.out, w.a, 53))
			}
			return errors.New("nothing is left out yet")
		}
		accounted := uint64(0)
		for _, line := range readLog(t, log) {
			accounted += uint64(max(line.LeftOut, 1))
		}
		if dropped := jsonOf[report.Counters](w.host, "counters").Ports[0].Drops["no_rule"] - before; accounted < dropped*9/10 || accounted > dropped+1 {
			return fmt.Errorf("%d were dropped, and the log accounts for %d", dropped, accounted)
		}
		return nil
	})
	equal(t, "lines in the old file", len(readLog(t, log+".1")), len(want))
}

func TestConntrackFragmentsEscapeNoDropRule(t *testing.T) {
	w := newWorld(t)
	rules := anyIn + "{direction: ingress, action: drop, protocol: udp, ports: 161}, {direction: ingress, action: reject, protocol: icmp, icmp_type: 8},"
	fragmented := func(p *lab.Packet) { p.Padding = 2000 }
	for i, group := range []string{"", "stateful: false"} {
		w.apply(spec{a: rules, groupA: group})
		port := uint16(40000 + i)
		w.drops(w.out, w.a, packet(w.out, w.a, policy.UDP, port, 161).With(fragmented))
		w.passes(w.out, w.a, packet(w.out, w.a, policy.UDP, port, 53))
		w.passes(w.out, w.a, packet(w.out, w.a, 47, 0, 0).With(fragmented))
		equal(t, "healthy", w.status().Healthy, true)
	}
}

func TestConntrackOneSharersRuleOpensNoOther(t *testing.T) {
	w := newWorld(t)
	const pair = "allowed_address_pairs: [10.0.0.250]"
	w.apply(spec{a: anyOut, portA: pair, b: in("udp", 53), portB: pair})
	inTheNameOfA := fromMAC(packet(w.a, w.out, policy.UDP, 161, 53), w.out.MAC)
	w.passes(w.out, w.b, toMAC(inTheNameOfA, w.b.MAC))
	w.drops(w.out, w.a, packet(w.out, w.a, policy.UDP, 53, 161))
}

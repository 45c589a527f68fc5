// Command fleetsim has many simulated hosts follow one real etcd, and prints rows for the benchmarks'
// table. It is here, and not with them, because only code under firewall can reach the fake switch.
package main

import (
	"context"
	"flag"
	"fmt"
	"io"
	"net/http"
	"net/netip"
	"os"
	"slices"
	"strconv"
	"strings"
	"syscall"
	"time"

	"github.com/ovsfw/ovsfw/firewall/policy"
	"github.com/ovsfw/ovsfw/internal/fleet"
)

const (
	portsPerHost  = 2
	portsPerGroup = 40
	patience      = 3 * time.Minute
)

func main() {
	urls, count := flag.String("etcd", "", "the members' URLs"), flag.Int("hosts", 500, "the number of hosts")
	dir := flag.String("dir", "", "an empty directory for the hosts' state")
	flag.Parse()
	s := &simulation{cluster: fleet.Cluster{URLs: strings.Split(*urls, ","), Prefix: fleet.DefaultPrefix}, policy: newPolicy(*count)}
	if err := s.run(context.Background(), *dir); err != nil {
		fmt.Fprintln(os.Stderr, err)
		os.Exit(1)
	}
}

// newPolicy has groups that admit their own members and 20 ports. Each group is spread over many hosts.
func newPolicy(hosts int) *policy.Policy {
	p, ports := &policy.Policy{}, hosts*portsPerHost
	for g := range max(ports/portsPerGroup, 1) {
		name := fmt.Sprint("group", g)
		rules := []policy.Rule{{Direction: policy.Egress, Family: policy.IPv4}, {Direction: policy.Ingress, Family: policy.IPv4, RemoteGroup: name}}
		for r := range 20 {
			rules = append(rules, tcpRule(8000+g+2*r))
		}
		p.SecurityGroups = append(p.SecurityGroups, policy.SecurityGroup{Name: name, Rules: rules})
	}
	for n := range ports {
		scattered := uint16(n*7919%32749*2 + 2)
		p.Ports = append(p.Ports, policy.Port{
			Name: fmt.Sprint("vm", n), MAC: policy.MAC{0x52, 0x54, 0, 0, byte(n >> 8), byte(n)}, Learn: policy.Learn{DHCP: true},
			FixedIPs:       []netip.Addr{netip.AddrFrom4([4]byte{10, 0, byte(scattered >> 8), byte(scattered)})},
			SecurityGroups: []string{p.SecurityGroups[n%len(p.SecurityGroups)].Name},
		})
	}
	return p
}

func tcpRule(port int) policy.Rule {
	ports := []policy.PortRange{{First: uint16(port), Last: uint16(port)}}
	return policy.Rule{Direction: policy.Ingress, Family: policy.IPv4, Protocol: policy.Exactly(policy.TCP), Ports: ports}
}

type simulation struct {
	cluster fleet.Cluster
	admin   *fleet.Admin
	policy  *policy.Policy
	hosts   []*host
}

func (s *simulation) run(ctx context.Context, dir string) (err error) {
	if s.admin, err = fleet.Open(ctx, s.cluster); err != nil {
		return err
	}
	defer s.admin.Close()
	for ports := range slices.Chunk(s.policy.Ports, portsPerHost) {
		h, err := startHost(ctx, dir, len(s.hosts), ports)
		if err != nil {
			return err
		}
		go fleet.Member{Cluster: s.cluster, ID: fmt.Sprint("hv", len(s.hosts)), Turns: working}.Follow(ctx, h, nil)
		s.hosts = append(s.hosts, h)
		// The hosts share this machine's cores with etcd, so they start in turn. Each first says that there is no policy.
		for h.Status().Daemon.LastError == "" {
			time.Sleep(time.Millisecond)
		}
	}
	if err := s.push(ctx); err != nil {
		return err
	}
	for _, event := range []struct {
		name string
		work func(context.Context) error
	}{
		{"A push that adds a rule to every group", s.push},
		{"One learned address", s.learn},
		{"10 idle seconds", func(context.Context) error { time.Sleep(10 * time.Second); return nil }},
	} {
		if err := s.awaitHealth(ctx); err != nil {
			return err
		}
		if err := s.measure(ctx, event.name, event.work); err != nil {
			return err
		}
	}
	return nil
}

func (s *simulation) push(ctx context.Context) error {
	for i := range s.policy.SecurityGroups {
		group := &s.policy.SecurityGroups[i]
		group.Rules = append(group.Rules, tcpRule(20000+2*len(group.Rules)))
	}
	published, err := s.admin.Push(ctx, s.policy, fleet.Rollout{})
	if err != nil {
		return err
	}
	return s.awaitAll(func(p *policy.Policy) bool { return p.Serial == published.Serial })
}

func (s *simulation) learn(context.Context) error {
	address := netip.MustParseAddr("10.1.0.1")
	s.hosts[0].claim(policy.Learned{MAC: s.policy.Ports[0].MAC, Address: address, By: "dhcp", Until: time.Now().Add(time.Hour).UTC()})
	return s.awaitAll(func(p *policy.Policy) bool { return len(p.Learned) == 1 && p.Learned[0].Address == address })
}

// awaitAll waits until each host's switch has confirmed such a policy.
func (s *simulation) awaitAll(wanted func(*policy.Policy) bool) error {
	start := time.Now()
	for n, h := range s.hosts {
		for p := h.FleetPolicy(); p == nil || !wanted(p); p = h.FleetPolicy() {
			if time.Since(start) > patience {
				return fmt.Errorf("host %d has not converged: %q", n, h.Status().Problems)
			}
			time.Sleep(2 * time.Millisecond)
		}
	}
	return nil
}

func (s *simulation) awaitHealth(ctx context.Context) error {
	for start := time.Now(); ; time.Sleep(500 * time.Millisecond) {
		status, err := s.admin.Status(ctx)
		switch {
		case err == nil && status.Healthy && len(status.Hosts) == len(s.hosts):
			return nil
		case time.Since(start) > patience:
			return fmt.Errorf("the fleet is not healthy: %.2000s", fmt.Sprint(err, status))
		}
	}
}

// A load is what the members together, and this process, have done so far.
type load struct{ cpu, sent, writes, ownCPU float64 }

func (s *simulation) measure(ctx context.Context, name string, work func(context.Context) error) error {
	before, err := s.readLoad()
	if err != nil {
		return err
	}
	start := time.Now()
	if err := work(ctx); err != nil {
		return err
	}
	took := time.Since(start)
	time.Sleep(time.Second) // The hosts' reports are part of the load.
	after, err := s.readLoad()
	if err != nil {
		return err
	}
	hosts := float64(len(s.hosts))
	fmt.Printf("| %d | %s | %d | %.1f | %.0f | %.0f | %.2f |\n", len(s.hosts), name, took.Milliseconds(),
		(after.ownCPU-before.ownCPU)*1000/hosts, (after.cpu-before.cpu)*1000, after.writes-before.writes, (after.sent-before.sent)/1024/hosts)
	return nil
}

func (s *simulation) readLoad() (total load, err error) {
	var usage syscall.Rusage
	if err := syscall.Getrusage(syscall.RUSAGE_SELF, &usage); err != nil {
		return total, err
	}
	total.ownCPU = time.Duration(usage.Utime.Nano() + usage.Stime.Nano()).Seconds()
	for _, member := range s.cluster.URLs {
		metrics, err := readMetrics(member)
		if err != nil {
			return total, err
		}
		total.cpu += metrics["process_cpu_seconds_total"]
		total.sent += metrics["etcd_network_client_grpc_sent_bytes_total"]
		total.writes = max(total.writes, metrics["etcd_server_proposals_committed_total"])
	}
	return total, nil
}

func readMetrics(member string) (map[string]float64, error) {
	client := http.Client{Transport: &http.Transport{DisableKeepAlives: true}, Timeout: patience}
	reply, err := client.Get(member + "/metrics")
	if err != nil {
		return nil, err
	}
	defer reply.Body.Close()
	text, err := io.ReadAll(reply.Body)
	metrics := map[string]float64{}
	for line := range strings.Lines(string(text)) {
		name, value, _ := strings.Cut(strings.TrimSpace(line), " ")
		metrics[name], _ = strconv.ParseFloat(value, 64) // Comments become zeros that nobody asks for.
	}
	return metrics, err
}

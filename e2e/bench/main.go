// Command bench measures ovsfw beside Neutron's driver, OVN and the switch's own limit, and prints
// the tables of docs/performance.md. It must run as root, inside the checkout.
package main

import (
	"flag"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/ovsfw/ovsfw/e2e/lab"
	"github.com/ovsfw/ovsfw/firewall/policy"
	"github.com/ovsfw/ovsfw/firewall/policyfile"
	"github.com/ovsfw/ovsfw/fixtures/policytest"
)

var (
	fwctl     = flag.String("fwctl", "bin/fwctl", "the binary to measure")
	parts     = flag.String("parts", "updates,daemon,scale,large,lists,packets,clients,dpdk,dpdk-edits,stalls,sweep,migration,learning,names,blocks,reach,windows,fleet,fleet-scale,cloud", "what to measure")
	workloads = flag.String("workloads", strings.Join(policytest.Workloads, ","), "the workloads of the part \"updates\"")
	peers     = flag.String("peers", "OVN,Neutron", "the peers of the part \"updates\"")
)

func main() {
	flag.Parse()
	known := map[string]func(*lab.Program){
		"updates": updates, "daemon": daemonCosts, "scale": scale, "packets": packets, "sweep": sweep, "windows": windows, "cloud": cloud,
		"large": besideLarge, "lists": besideLists, "clients": clients, "dpdk": dpdk, "dpdk-edits": editsOnDPDK, "stalls": stalls, "migration": migration,
		"fleet": fleetPush, "fleet-scale": fleetScale, "learning": learning, "names": names, "blocks": blocks, "reach": reach, "plot": plot,
	}
	lab.Main(func(t *lab.Program) {
		for name := range strings.SplitSeq(*parts, ",") {
			if known[name] == nil {
				t.Fatalf("unknown part %q", name)
			}
			fmt.Printf("\n## %s\n\n", name)
			t.Scope(func() { known[name](t) })
		}
	})
}

// A sample is repeated measurements of one thing.
type sample []float64

func (s *sample) add(d time.Duration) { *s = append(*s, d.Seconds()*1000) }

func (s sample) median() float64 {
	sorted := slices.Sorted(slices.Values(s))
	return (sorted[len(s)/2] + sorted[(len(s)-1)/2]) / 2
}

func (s sample) String() string {
	switch len(s) {
	case 0:
		return ""
	case 1:
		return figure(s[0])
	}
	return fmt.Sprintf("%s (%s-%s)", figure(s.median()), figure(slices.Min(s)), figure(slices.Max(s)))
}

func figure(value float64) string {
	if value < 20 {
		return fmt.Sprintf("%.1f", value)
	}
	return fmt.Sprintf("%.0f", value)
}

func timed(work func()) time.Duration {
	start := time.Now()
	work()
	return time.Since(start)
}

func header(columns ...any) {
	row(columns...)
	fmt.Println(strings.Repeat("|---", len(columns)) + "|")
}

func row(cells ...any) {
	for _, cell := range cells {
		fmt.Printf("| %v ", cell)
	}
	fmt.Println("|")
}

func writePolicy(s *lab.Switch, p *policy.Policy) string {
	return s.WriteFile("policy.yaml", asText(s.T, p))
}

func asText(t lab.T, p *policy.Policy) string {
	data, err := policyfile.Marshal(p)
	lab.Must(t, err)
	return string(data)
}

// plug adds the local members as Nova and the agent would leave them, on dummy devices.
func plug(s *lab.Switch, members ...policytest.Member) {
	var words strings.Builder
	for _, m := range members {
		if m.Local {
			fmt.Fprintf(&words, ` -- add-port br-int %s tag=%d other_config:tag=%[2]d other_config:network_type=vxlan`+
				` -- set Interface %[1]s type=dummy external_ids:iface-id=%[1]s external_ids:attached-mac="%[3]s"`, m.Name, m.Network+1, m.MAC)
		}
	}
	s.Run("ovs-vsctl %s", &words)
}

func addressOf(m policytest.Member) lab.Address { return lab.Address{MAC: m.MAC, IP: m.FixedIPs[0]} }

// untilPasses returns how long after work began a packet first got through.
func untilPasses(t lab.T, from, to *lab.VM, p lab.Packet, work func()) time.Duration {
	stream := from.Flood(to, p)
	defer stream.Halt()
	lab.Drain()
	start := time.Now()
	work()
	lab.Until(t, "the packet passes", func() bool { return !stream.FirstArrival().IsZero() })
	if stream.FirstArrival().Before(start) {
		t.Fatalf("the packet passed before the change")
	}
	return stream.FirstArrival().Sub(start)
}

func flowCount(s *lab.Switch) string {
	_, count, _ := strings.Cut(s.Run("ovs-ofctl --no-names dump-aggregate br-int"), "flow_count=")
	return strings.TrimSpace(count)
}

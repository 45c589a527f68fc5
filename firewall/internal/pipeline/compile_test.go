package pipeline

import (
	"flag"
	"maps"
	"math/rand/v2"
	"os"
	"testing"

	"github.com/ovsfw/ovsfw/firewall/internal/flow"
	"github.com/ovsfw/ovsfw/firewall/policy"
	"github.com/ovsfw/ovsfw/firewall/policyfile"
	"github.com/ovsfw/ovsfw/internal/ovstest"
	"github.com/ovsfw/ovsfw/internal/policytest"
	"github.com/ovsfw/ovsfw/internal/want"
)

var update = flag.Bool("update", false, "rewrite the golden flows")

// compile plugs every port in at a number that its MAC decides.
func compile(t testing.TB, p *policy.Policy) flow.Set {
	layout, index := Layout{Cookie: 1, EntryPriority: 1, SpareZone: 32768, Open: []Open{{OFPort: flow.LocalPort}}}, policy.NewIndex(p)
	for i := range p.Ports {
		port := &p.Ports[i]
		f := Filtered{Port: port, OFPort: 1 + uint16(port.MAC[4])<<8 + uint16(port.MAC[5]), VLAN: 5}
		if !index.Stateless(port) {
			f.Zone = 32768 + f.OFPort
		}
		if port.Unfiltered {
			layout.Open = append(layout.Open, Open{OFPort: f.OFPort, Mode: Access, Tag: 5})
		} else {
			layout.Filtered = append(layout.Filtered, f)
		}
	}
	flows, err := Compile(p, layout)
	if err != nil {
		t.Fatal(err)
	}
	return flows
}

func TestExampleGivesTheGoldenFlows(t *testing.T) {
	const golden = "../../../fixtures/flows/example.txt"
	p, err := policyfile.Load("../../../fixtures/policies/example.yaml")
	if err != nil {
		t.Fatal(err)
	}
	got, err := flow.Diff(flow.Set{}, compile(t, p)).MarshalText()
	if *update && err == nil {
		err = os.WriteFile(golden, got, 0o644)
	}
	if wanted, _ := os.ReadFile(golden); err != nil || string(got) != string(wanted) {
		t.Errorf("the flows differ (%v); run the test with -update, and read the diff", err)
	}
}

func shuffle[T any](r *rand.Rand, items []T) {
	r.Shuffle(len(items), func(i, j int) { items[i], items[j] = items[j], items[i] })
}

// Cases 22 to 24.
func TestOrderChangesNoFlow(t *testing.T) {
	r := rand.New(rand.NewPCG(23, 0))
	for n := range 200 {
		p := policytest.Random(r, true)
		wanted := compile(t, p)
		shuffle(r, p.SecurityGroups)
		shuffle(r, p.Ports)
		for _, group := range p.SecurityGroups {
			shuffle(r, group.Rules)
			shuffle(r, group.Members)
		}
		for _, port := range p.Ports {
			shuffle(r, port.SecurityGroups)
			shuffle(r, port.FixedIPs)
		}
		if changes := flow.Diff(wanted, compile(t, p)).Len(); changes != 0 {
			t.Fatalf("policy %d: %d flows depend on the order", n, changes)
		}
	}
}

// Case 25. The real switch takes each bundle, and what it then prints must be a fresh compile.
func TestEditsEndInAFreshCompile(t *testing.T) {
	s, r, held := ovstest.Start(t), rand.New(rand.NewPCG(25, 0)), flow.Set{}
	for n := range 40 {
		fresh := compile(t, policytest.Random(r, true))
		s.AddFlows(string(want.Got(flow.Diff(held, fresh).MarshalText())(t)))
		dump := s.Run("ovs-ofctl -OOpenFlow14 --no-names --no-stats dump-flows br-int")
		held = flow.NewSet(want.Got(flow.ParseDump(dump))(t), fresh.Cookie)
		if !maps.Equal(held.Flows, fresh.Flows) {
			t.Fatalf("edit %d leaves other flows than a fresh compile: %+v", n, flow.Diff(held, fresh))
		}
	}
}

func TestABudgetNeverCountsTooFewFlows(t *testing.T) {
	r, bare := rand.New(rand.NewPCG(48, 0)), len(compile(t, &policy.Policy{}).Flows)
	for n := range 200 {
		p := policytest.Random(r, true)
		budget := NewBudget(p, policy.NewIndex(p))
		for i := range p.Ports {
			want.NoError(t, budget.Admit(&p.Ports[i], 5))
		}
		if flows := len(compile(t, p).Flows) - bare; flows > budget.flows {
			t.Fatalf("policy %d has %d flows, and paid for %d", n, flows, budget.flows)
		}
	}
}

// Case 31.
func TestFlowsGrowWithTheSumAndNotTheProduct(t *testing.T) {
	for name, most := range map[string]int{"typical": 2500, "k8s": 6000, "wide": 4000, "ranges": 8000} {
		w := policytest.NewWorkload(name)
		first := compile(t, w.Policy())
		w.AddRule()
		second := compile(t, w.Policy())
		w.AddMember(false)
		flows, rule, member := len(first.Flows), flow.Diff(first, second).Len(), flow.Diff(second, compile(t, w.Policy())).Len()
		if flows > most || rule == 0 || rule > 4 || member > 8 {
			t.Errorf("%s has %d flows; a rule changes %d, and a member %d", name, flows, rule, member)
		}
	}
}

func TestTooManyFlowsAreRefused(t *testing.T) {
	p := policytest.NewWorkload("wide").Policy()
	defer func(usual int) { maxFlows = usual }(maxFlows)
	maxFlows = 999
	if _, err := Compile(p, Layout{Filtered: []Filtered{{Port: &p.Ports[0], OFPort: 1}}}); err == nil {
		t.Error("flows past the limit were compiled")
	}
}

func BenchmarkCompileAndDiff(b *testing.B) {
	for _, name := range policytest.Workloads {
		b.Run(name, func(b *testing.B) {
			p := policytest.NewWorkload(name).Policy()
			held := compile(b, p)
			for b.Loop() {
				flow.Diff(held, compile(b, p))
			}
		})
	}
}

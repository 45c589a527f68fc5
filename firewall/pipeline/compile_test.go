package pipeline

import (
	"flag"
	"maps"
	"math/rand/v2"
	"os"
	"slices"
	"testing"

	"github.com/ovsfw/ovsfw/firewall/flow"
	"github.com/ovsfw/ovsfw/firewall/policy"
	"github.com/ovsfw/ovsfw/firewall/policyfile"
	"github.com/ovsfw/ovsfw/fixtures/ovstest"
	"github.com/ovsfw/ovsfw/fixtures/policytest"
	"github.com/ovsfw/ovsfw/fixtures/want"
)

var update = flag.Bool("update", false, "rewrite the golden flows")

// layOut plugs every port in at a number that its MAC decides.
func layOut(p *policy.Policy) Layout {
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
	return layout
}

func compile(t testing.TB, p *policy.Policy) flow.Set {
	flows, err := Compile(p, layOut(p))
	if err != nil {
		t.Fatal(err)
	}
	return flows
}

func TestExampleGivesTheGoldenFlows(t *testing.T) {
	const golden = "../../fixtures/flows/example.txt"
	p, err := policyfile.Load("../../fixtures/policies/example.yaml")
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

func TestOrderChangesNoFlow(t *testing.T) {
	r := rand.New(rand.NewPCG(23, 0))
	for n := range 200 {
		p := policytest.RandomWithDenials(r)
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

// The real switch takes each bundle, and what it then prints must be a fresh compile.
func TestEditsEndInAFreshCompile(t *testing.T) {
	s, r, held := ovstest.Start(t), rand.New(rand.NewPCG(25, 0)), flow.Set{}
	meters := map[uint32]bool{}
	for n := range 40 {
		p := policytest.RandomWithDenials(r)
		fresh := compile(t, p)
		for id := range Meters(p, layOut(p)) {
			if !meters[id] {
				meters[id] = true
				s.Run("ovs-ofctl -OOpenFlow14 add-meter br-int meter=%d,pktps,band=type=drop,rate=1", id)
			}
		}
		s.AddFlows(string(want.Got(flow.Diff(held, fresh).MarshalText())(t)))
		dump := s.Run("ovs-ofctl -OOpenFlow14 --no-names --no-stats dump-flows br-int")
		held = flow.NewSet(want.Got(flow.ParseDump(dump))(t), fresh.Cookie)
		if !maps.Equal(held.Flows, fresh.Flows) {
			t.Fatalf("edit %d leaves other flows than a fresh compile: %+v", n, flow.Diff(held, fresh))
		}
	}
}

func TestABudgetNeverCountsTooFewFlows(t *testing.T) {
	r, bare := rand.New(rand.NewPCG(48, 0)), len(compile(t, &policy.Policy{}).Flows)+60 // Some come with the first use of a key.
	for n := range 200 {
		p := policytest.RandomWithDenials(r)
		budget := NewBudget(p, policy.NewIndex(p))
		for i := range p.Ports {
			want.NoError(t, budget.Admit(&p.Ports[i], 5))
		}
		if flows := len(compile(t, p).Flows) - bare; flows > budget.flows {
			t.Fatalf("policy %d has %d flows, and paid for %d", n, flows, budget.flows)
		}
	}
}

func TestFlowsGrowWithTheSumAndNotTheProduct(t *testing.T) {
	for name, most := range map[string]int{"typical": 2600, "k8s": 6100, "wide": 4000, "ranges": 8000} {
		w := policytest.NewWorkload(name)
		first := compile(t, w.Policy())
		w.AddRule()
		second := compile(t, w.Policy())
		w.AddMember(false)
		flows, rule, member := len(first.Flows), flow.Diff(first, second).Len(), flow.Diff(second, compile(t, w.Policy())).Len()
		if flows > most || rule == 0 || rule > 4 || member > 10 { // A member has two addresses at most, and its link-local one.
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

func TestACachedCompileIsAFreshOne(t *testing.T) {
	defer func(usual int) { longList = usual }(longList)
	longList = 2
	r, cache := rand.New(rand.NewPCG(17, 0)), &Cache{}
	p, held, reused := policytest.RandomWithDenials(r), flow.Set{}, 0
	for n := range 400 {
		// Each edit takes one piece from another policy.
		next, other, i := *p, policytest.RandomWithDenials(r), r.IntN(policytest.Ports)
		next.SecurityGroups, next.Ports = slices.Clone(p.SecurityGroups), slices.Clone(p.Ports)
		switch group := &next.SecurityGroups[i]; r.IntN(8) {
		case 0:
			next.AddressGroups = other.AddressGroups
		case 1:
			next.AddressGroups = []policy.AddressGroup{p.AddressGroups[0]}
			next.AddressGroups[0].Except = other.AddressGroups[0].Except
		case 2:
			next.Ports[i] = other.Ports[i]
		case 3:
			next.Settings = other.Settings
		case 4:
			group.Members = other.SecurityGroups[i].Members
		case 5:
			group.Rules = group.Rules[:len(group.Rules)*3/4]
		case 6:
			next.Blocks = []policy.Block{{Prefix: policy.HostPrefix(policytest.Pick(r, policytest.Outsiders...))}}
		default:
			group.Rules = append(slices.Clip(group.Rules), other.SecurityGroups[i].Rules[:min(1, len(other.SecurityGroups[i].Rules))]...)
		}
		cached, fresh := want.Got(cache.Compile(&next, layOut(&next)))(t), compile(t, &next)
		if !maps.Equal(maps.Collect(cached.All()), fresh.Flows) || cached.Len() != len(fresh.Flows) {
			t.Fatalf("edit %d: the cache gives other flows: %+v", n, flow.Diff(cached, fresh))
		}
		if n > 0 {
			want.Equal(t, "the bundle", flow.Diff(held, cached), flow.Diff(compile(t, p), fresh))
			reused += int(bit(held.Parts[0] == cached.Parts[0]))
		}
		p, held = &next, cached
	}
	want.Equal(t, "the ports' flows were often kept", reused > 100, true)
}

package diff

import (
	"encoding/json"
	"fmt"
	"math/rand/v2"
	"net/netip"
	"reflect"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/ovsfw/ovsfw/firewall/policy"
	"github.com/ovsfw/ovsfw/fixtures/policytest"
	"github.com/ovsfw/ovsfw/fixtures/want"
)

func TestChanges(t *testing.T) {
	const vm = "port vm fa:16:3e:00:00:01 [10.0.0.1, 10.0.9.0/24, fd00::1] groups [web]"
	for _, test := range []struct {
		edit func(*policy.Policy)
		want []string
	}{
		{func(p *policy.Policy) { slices.Reverse(p.SecurityGroups[0].Rules) }, nil},
		{func(p *policy.Policy) { p.Ports[0].Description = "new" }, nil},
		{func(p *policy.Policy) {
			p.Settings = policy.Settings{PermittedEthertypes: []uint16{0x88cc}, ConntrackLimit: 9, PassFloods: true}
		}, []string{
			"add setting conntrack_limit 9", "add setting flood pass", "add setting permitted_ethertypes 0x88cc",
		}},
		{func(p *policy.Policy) { p.SecurityGroups[0].Rules[0].Family = policy.IPv6 }, []string{
			"remove rule web ingress IPv4 tcp", "add rule web ingress IPv6 tcp",
		}},
		{func(p *policy.Policy) { p.SecurityGroups[1].Stateless = true }, []string{
			"remove group db stateful", "add group db stateless",
		}},
		{func(p *policy.Policy) { p.AddressGroups[0].Addresses = nil }, []string{"remove member office 192.0.2.0/24"}},
		{func(p *policy.Policy) { p.Ports[0].Unfiltered = true }, []string{"remove " + vm, "add " + vm + " unfiltered"}},
		{func(p *policy.Policy) {
			port := &p.Ports[0]
			port.Interface, port.ExternalIDs = "tap0", map[string]string{"k": "v"}
			port.ConntrackLimit, port.Closed = 5, "down"
		}, []string{"remove " + vm, "add " + vm + " on tap0 k=v limit 5 closed"}},
	} {
		before := withRules(ingress(policy.IPv4, policy.TCP), ingress(policy.IPv4, policy.UDP))
		after := withRules(ingress(policy.IPv4, policy.TCP), ingress(policy.IPv4, policy.UDP))
		test.edit(after)
		var got []string
		for _, change := range Changes(before, after, ForPlan) {
			got = append(got, fmt.Sprint(change.Action, " ", change.Kind, " ", change.Name, " ", change.Detail))
		}
		if !slices.Equal(got, test.want) {
			t.Errorf("got %q, want %q", got, test.want)
		}
	}
}

func TestEveryKeyThatChangesTheFlowsIsAChange(t *testing.T) {
	for text, edit := range map[string]func(*policy.Policy){
		"drop ingress":               func(p *policy.Policy) { p.SecurityGroups[0].Rules[0].Action = policy.Drop },
		"(logged)":                   func(p *policy.Policy) { p.SecurityGroups[0].Rules[0].Log = true },
		"with helper ftp":            func(p *policy.Policy) { p.SecurityGroups[0].Rules[0].Helper = "ftp" },
		"until 1970-01-01T00:00:05Z": func(p *policy.Policy) { p.SecurityGroups[0].Rules[0].Expires = time.Unix(5, 0) },
		"except 192.0.2.1":           func(p *policy.Policy) { p.AddressGroups[0].Except = []netip.Prefix{prefix("192.0.2.1/32")} },
		"1 prefixes from a list":     func(p *policy.Policy) { p.AddressGroups[0].Listed = []netip.Prefix{prefix("1.0.0.0/8")} },
		"block 1.0.0.0/8":            func(p *policy.Policy) { p.Blocks = []policy.Block{{Prefix: prefix("1.0.0.0/8")}} },
		"unknown_ports groups [db] audit": func(p *policy.Policy) {
			p.UnknownPorts = &policy.Template{SecurityGroups: []string{"db-id"}, Audit: true}
		},
		"log_drops true":    func(p *policy.Policy) { p.LogDrops = true },
		"learns ipv6":       func(p *policy.Policy) { p.Ports[0].Learn.IPv6 = true },
		"serves dhcp":       func(p *policy.Policy) { p.Ports[0].Serves.DHCP = true },
		"] audit":           func(p *policy.Policy) { p.Ports[0].Audit = true },
		"logs drops":        func(p *policy.Policy) { p.Ports[0].LogDrops = true },
		"logs groups [web]": func(p *policy.Policy) { p.Ports[0].LoggedGroups = []string{"web"} },
	} {
		p := withRules(ingress(policy.IPv4, policy.TCP))
		edit(p)
		want.Contains(t, fmt.Sprint(Changes(withRules(ingress(policy.IPv4, policy.TCP)), p, ForPlan)), text)
	}
}

var prefix = netip.MustParsePrefix

func withRules(rules ...policy.Rule) *policy.Policy {
	return &policy.Policy{
		SecurityGroups: []policy.SecurityGroup{
			{Name: "web", Rules: rules},
			{Name: "db-id", Alias: "db", Members: []policy.Address{{Prefix: prefix("10.0.1.0/24")}}},
		},
		AddressGroups: []policy.AddressGroup{{Name: "office", Addresses: []netip.Prefix{prefix("192.0.2.0/24")}}},
		Ports: []policy.Port{{
			Name: "vm", MAC: policy.MAC{0xfa, 0x16, 0x3e, 0, 0, 1}, FixedIPs: []netip.Addr{netip.MustParseAddr("10.0.0.1"), netip.MustParseAddr("fd00::1")},
			AddressPairs: []policy.Address{{Prefix: prefix("10.0.9.0/24")}}, SecurityGroups: []string{"web"},
		}},
	}
}

func ingress(family policy.Family, protocol uint8) policy.Rule {
	return policy.Rule{Direction: policy.Ingress, Family: family, Protocol: policy.Exactly(protocol)}
}

func TestEachScopeSeesItsOwnPart(t *testing.T) {
	build := func(edit func(*policy.Policy)) *policy.Policy {
		p := withRules(ingress(policy.Both, policy.TCP))
		p.SecurityGroups[0].Rules[0].RemotePrefix = prefix("0.0.0.0/0")
		p.AddressGroups[0].File, p.AddressGroups[0].Listed = "/a/list", policy.List{prefix("1.0.0.0/8"), prefix("2.0.0.0/8")}
		edit(p)
		return p
	}
	rule := func(p *policy.Policy) *policy.Rule { return &p.SecurityGroups[0].Rules[0] }
	for name, c := range map[string]struct {
		edit   func(*policy.Policy)
		seenBy string
	}{
		"a warning":          {func(p *policy.Policy) { p.Notices = []string{"expired"} }, ""},
		"a path":             {func(p *policy.Policy) { p.AddressGroups[0].File = "/b/list" }, ""},
		"another list":       {func(p *policy.Policy) { p.AddressGroups[0].File = "/a/other" }, "history "},
		"a list's order":     {func(p *policy.Policy) { slices.Reverse(p.AddressGroups[0].Listed) }, ""},
		"the same, reworded": {func(p *policy.Policy) { rule(p).RemotePrefix, rule(p).Family = netip.Prefix{}, policy.IPv4 }, ""},
		"a list's content":   {func(p *policy.Policy) { p.AddressGroups[0].Listed[0] = prefix("3.0.0.0/8") }, "plan push "},
		"a description":      {func(p *policy.Policy) { rule(p).Description = "why" }, "history push "},
		"a test":             {func(p *policy.Policy) { p.Tests = []policy.Test{{From: "vm", To: "1.1.1.1"}} }, "history push "},
		"logging":            {func(p *policy.Policy) { rule(p).Log = true }, "plan history push "},
		"opening to IPv6":    {func(p *policy.Policy) { rule(p).RemotePrefix = netip.Prefix{} }, "plan history push wire"},
	} {
		before, after, seenBy := build(func(*policy.Policy) {}), build(c.edit), ""
		for i, scope := range []Scope{ForPlan, ForHistory, ForPush} {
			differs := len(Changes(before, after, scope)) > 0
			want.Equal(t, name+": the digest differs", Digest(before, scope) != Digest(after, scope), differs)
			if differs {
				seenBy += []string{"plan ", "history ", "push "}[i]
			}
		}
		if !SameOnTheWire(before, after, time.Now()) {
			seenBy += "wire"
		}
		want.Equal(t, name, seenBy, c.seenBy)
	}
}

// A key that a later release adds must count without anyone thinking of it.
func TestEveryFieldOfTheModelCounts(t *testing.T) {
	ignored := strings.Fields("ID Kept FromTemplate File FileAsWritten Stale FloodsFollowPlugs Network Project Tag")
	for _, item := range []func(*policy.Policy) any{
		func(p *policy.Policy) any { return &p.Settings }, func(p *policy.Policy) any { return &p.SecurityGroups[0] },
		func(p *policy.Policy) any { return &p.SecurityGroups[0].Rules[0] }, func(p *policy.Policy) any { return &p.AddressGroups[0] },
		func(p *policy.Policy) any { return &p.Ports[0] },
	} {
		for field := range reflect.TypeOf(item(withRules(policy.Rule{}))).Elem().Fields() {
			before, after := withRules(ingress(policy.IPv4, policy.TCP)), withRules(ingress(policy.IPv4, policy.TCP))
			switch value := reflect.ValueOf(item(after)).Elem().FieldByIndex(field.Index); {
			case value.Kind() == reflect.Bool:
				value.SetBool(true)
			case value.Kind() == reflect.String:
				value.SetString(map[bool]string{true: "office", false: "new"}[strings.HasPrefix(field.Name, "Remote")])
			case value.CanUint():
				value.SetUint(1)
			case value.CanInt():
				value.SetInt(1)
			default:
				continue
			}
			after.SecurityGroups = append(after.SecurityGroups, policy.SecurityGroup{Name: "office", Alias: "other"})
			before.SecurityGroups = append(before.SecurityGroups, policy.SecurityGroup{Name: "office", Alias: "other"})
			want.Equal(t, field.Name+" counts", len(Changes(before, after, ForPush)) > 0, !slices.Contains(ignored, field.Name))
		}
	}
}

func TestWhateverCanDifferOnTheWireIsAChangeAndADifference(t *testing.T) {
	const seed = 23
	r, now, differing := rand.New(rand.NewPCG(seed, 0)), time.Now(), 0
	for round := range 150 {
		old := policytest.RandomWithDenials(r)
		for range 3 {
			if rule := randomRule(r, old); rule != nil {
				rule.Expires = now.Add(time.Duration(1+r.IntN(3)) * time.Hour)
			}
		}
		next := subtlyEdited(t, r, old)
		isChange, isDifference := len(Changes(old, next, ForPlan)) > 0, !want.Got(Compare(t.Context(), old, next, now))(t).Same
		want.Equal(t, "the two ways to ask agree", SameOnTheWire(old, next, now), !isDifference)
		if packet, found := tellsApart(r, old, next, now); found {
			differing++
			if !isChange || !isDifference {
				t.Fatalf("seed %d, round %d: %s differs, and plan says %v and diff %v", seed, round, packet, isChange, isDifference)
			}
		}
	}
	if differing < 20 {
		t.Errorf("only %d pairs differed", differing)
	}
}

func randomRule(r *rand.Rand, p *policy.Policy) *policy.Rule {
	if rules := p.SecurityGroups[r.IntN(len(p.SecurityGroups))].Rules; len(rules) > 0 {
		return &rules[r.IntN(len(rules))]
	}
	return nil
}

// subtlyEdited makes one change of the kind that a description of a rule is likely to miss.
func subtlyEdited(t *testing.T, r *rand.Rand, p *policy.Policy) *policy.Policy {
	next := new(policy.Policy)
	want.NoError(t, json.Unmarshal(want.Got(json.Marshal(p))(t), next))
	switch rule := randomRule(r, next); {
	case rule == nil || r.IntN(4) == 0:
		return edited(t, r, p)
	case !rule.Expires.IsZero():
		lasting := *rule
		lasting.Expires = time.Time{}
		for i := range next.SecurityGroups {
			if group := &next.SecurityGroups[i]; slices.ContainsFunc(group.Rules, func(other policy.Rule) bool { return reflect.DeepEqual(other, *rule) }) {
				group.Rules = append(group.Rules, lasting)
			}
		}
	case rule.Family == policy.Both && rule.Remote().Name == "" && rule.Protocol != policy.Exactly(policy.ICMPv6):
		rule.RemotePrefix = prefix("0.0.0.0/0")
	default:
		rule.Expires = time.Now().Add(time.Hour)
	}
	return next
}

func tellsApart(r *rand.Rand, old, next *policy.Policy, now time.Time) (policy.Packet, bool) {
	for _, at := range []time.Time{now, now.Add(90 * time.Minute), now.Add(9 * time.Hour)} {
		before, after := policy.NewIndex(old.WithoutExpired(at)), policy.NewIndex(next.WithoutExpired(at))
		for range 300 {
			n, direction := r.IntN(len(old.Ports)), policytest.Pick(r, policy.Ingress, policy.Egress)
			packet := randomPacket(r, old, next, n, direction)
			if before.Judge(&old.Ports[n], direction, packet).Allow != after.Judge(&next.Ports[n], direction, packet).Allow {
				return packet, true
			}
		}
	}
	return policy.Packet{}, false
}

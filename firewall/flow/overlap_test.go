package flow

import (
	"math/rand/v2"
	"testing"

	"github.com/ovsfw/ovsfw/fixtures/want"
)

// Over two fields of three bits each, a match is a set of 64 packets that can be counted out.
func TestSetOperationsAgreeWithCounting(t *testing.T) {
	type masked struct{ value, mask uint64 }
	r := rand.New(rand.NewPCG(43, 1))
	random := func() (Match, func(packet uint64) bool) {
		x, y := masked{r.Uint64N(8), r.Uint64N(8)}, masked{r.Uint64N(8), r.Uint64N(8) * r.Uint64N(2)}
		has := func(packet uint64) bool { return (packet^x.value)&x.mask == 0 && (packet>>3^y.value)&y.mask == 0 }
		return Any.withNumber(reg0, x.value, x.mask).withNumber(vlan, y.value, y.mask), has
	}
	for range 2000 {
		a, inA := random()
		b, inB := random()
		overlaps, covers := false, true
		for packet := range uint64(64) {
			overlaps, covers = overlaps || inA(packet) && inB(packet), covers && (inA(packet) || !inB(packet))
		}
		want.Equal(t, "overlaps and covers", []bool{a.Overlaps(b), a.Covers(b)}, []bool{overlaps, covers})
		for packet := range uint64(64) {
			exact := Any.withNumber(reg0, packet&7, 7).withNumber(vlan, packet>>3, 7)
			if overlaps && a.And(b).Covers(exact) != (inA(packet) && inB(packet)) {
				t.Fatalf("%q and %q are wrong about packet %d", a, b, packet)
			}
		}
	}
}

func TestAForeignMatchKeepsTheFieldsThatAreKnown(t *testing.T) {
	f := want.Got(ParseDump("priority=1,tcp,tun_id=0x7,in_port=3 actions=drop"))(t)[0]
	known, whole := f.Match.Known()
	want.Equal(t, "the known part", known, Any.InPort(3).Protocol(IPv4, 6))
	want.Equal(t, "whole", whole, false)
	want.Equal(t, "its name", f.String(), "table=0,priority=1,tcp,tun_id=0x7,in_port=3,actions=drop")
}

func TestActionsAreSplitAndRead(t *testing.T) {
	const actions Actions = "load:0x5->NXM_NX_REG7[0..15],clone(resubmit(,3),output:2),ct(commit,table=4,exec(set_field:1->ct_mark)),resubmit:9,goto_table:6"
	want.Equal(t, "steps", len(actions.Steps()), 5)
	want.Equal(t, "targets", actions.Targets(1), []uint8{3, 4, 1, 6})
	want.Equal(t, "loads", []uint32{actions.Loads(Bits{Register: 7}), actions.Loads(Bits{Register: 6})}, []uint32{5, 0})
}

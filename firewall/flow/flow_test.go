package flow

import (
	"fmt"
	"math/rand/v2"
	"net/netip"
	"slices"
	"strings"
	"testing"

	"github.com/ovsfw/ovsfw/fixtures/want"
)

func TestBlocksCoverExactlyTheirRange(t *testing.T) {
	r := rand.New(rand.NewPCG(27, 0))
	ranges := [][2]uint16{{0, 0}, {0, 1}, {0, 65535}, {0, 65534}, {1, 65535}, {65535, 65535}, {32767, 32768}, {0, 1023}, {0, 1024}}
	for range 150 {
		a, b := uint16(r.Uint32()>>(16+r.IntN(12))), uint16(r.Uint32())
		ranges = append(ranges, [2]uint16{min(a, b), max(a, b)})
	}
	for _, ends := range ranges {
		blocks := Blocks(ends[0], ends[1])
		want.Equal(t, "their count", CountBlocks(ends[0], ends[1]), len(blocks))
		for n := range 1 << 16 {
			port := uint16(n)
			if slices.ContainsFunc(blocks, func(b Block) bool { return port&b.Mask == b.Value }) != (ends[0] <= port && port <= ends[1]) {
				t.Fatalf("the blocks of %v are wrong about %d: %x", ends, port, blocks)
			}
		}
	}
}

func TestAMatchCannotLackItsPrerequisite(t *testing.T) {
	for name, build := range map[string]func(){
		"ports without a protocol": func() { Any.Ethertype(IPv4).ToPorts(One(22)) },
		"ports of GRE":             func() { Any.Protocol(IPv4, 47).ToPorts(One(22)) },
		"a code without ICMP":      func() { Any.Protocol(IPv4, 6).ICMPCode(0) },
		"two families":             func() { Any.Ethertype(IPv6).From(netip.MustParsePrefix("10.0.0.0/8")) },
	} {
		func() {
			defer func() {
				if recover() == nil {
					t.Errorf("%s could be built", name)
				}
			}()
			build()
		}()
	}
}

func TestBundleAllowsThenMarksThenDeletes(t *testing.T) {
	zone, ip := Bits{Register: 7, Width: 16}, Any.Ethertype(IPv4)
	kept := Key{82, 1, Any}
	held := Set{Cookie: 1, Flows: map[Key]Actions{kept: Drop, {71, 9, ip}: Normal}}
	wanted := Set{Cookie: 1, Flows: map[Key]Actions{
		kept: Drop, {72, 90, Any.Marked()}: Drop, {72, 80, ip}: Commit(zone, SetMark), {72, 70, ip.Marked()}: Commit(zone, ClearMark), {181, 5, ip}: Normal,
	}}
	text, err := Diff(held, wanted).MarshalText()
	lines, starts := strings.Split(strings.TrimSpace(string(text)), "\n"), []string{"add priority=5,", "add priority=70,", "add priority=90,", "add priority=80,", "delete_strict priority=9,"}
	if err != nil || !slices.EqualFunc(lines, starts, strings.HasPrefix) {
		t.Errorf("%v\n%s", err, text)
	}
	if n := Diff(wanted, wanted).Len(); n != 0 {
		t.Errorf("equal sets differ by %d flows", n)
	}
}

// Whatever the switch prints, writing it back must name the same flow.
func FuzzParseDump(f *testing.F) {
	f.Add(" cookie=0x1, table=82, n_packets=3, priority=77,ct_state=+est-rel,tcp6,reg5=0x3/0xf,ipv6_src=fd00::/64,tp_dst=0x10/0xfff0 actions=output:3")
	f.Add("table=60, priority=90,dl_vlan=5,dl_dst=fa:16:3e:00:00:01,in_port=LOCAL actions=drop\nhard_timeout=5, tun_id=0x7,icmp,icmp_type=0 actions=NORMAL")
	f.Fuzz(func(t *testing.T, dump string) {
		flows, err := ParseDump(dump)
		for _, first := range flows {
			first.Actions = Drop
			text, textErr := first.text()
			if err != nil || textErr != nil || first.Match.isForeign() {
				continue
			}
			if again, err := ParseDump(text); err != nil || len(again) != 1 || again[0].Key != first.Key {
				t.Errorf("%q came back as %+v, %v", text, again, err)
			}
		}
	})
}

// FuzzDecodeWire builds a flow whose outline is known. Neither what follows it, nor cutting it short,
// may give another.
func FuzzDecodeWire(f *testing.F) {
	f.Add(uint8(60), uint16(100), uint16(1), uint32(7), uint8(71), []byte("\x00\x68more"), uint8(50))
	f.Fuzz(func(t *testing.T, table uint8, priority, port uint16, value uint32, next uint8, more []byte, cut uint8) {
		const size = 104
		data := append([]byte{0, size, table}, make([]byte, flowStatsSize-3)...)
		wire.PutUint16(data[12:], priority)
		data = append(wire.AppendUint32(append(data, 0, 1, 0, 12, 0x80, 0, 0, 4), uint32(port)), 0, 0, 0, 0)
		data = append(data, 0, 4, 0, 40, 0, 0, 0, 0)
		data = append(wire.AppendUint32(append(data, 0, 25, 0, 16, 0, 1, 10, 4), value), 0, 0, 0, 0)
		data = append(data, 0xff, 0xff, 0, 16, 0, 0, 0x23, 0x20, 0, 14, 0xff, 0xf8, next, 0, 0, 0)

		var w Wire
		want.Equal(t, "the rest", string(want.Got(w.Decode(append(data, more...)))(t)), string(more))
		actions := Actions(fmt.Sprintf("set_field:%#x->reg5,resubmit(,%d)", value, next))
		want.Equal(t, "the outline", w.Outline(), Flow{Key: Key{table, priority, Any.InPort(port)}, Actions: actions})
		if _, err := w.Decode(data[:cut%size]); err == nil {
			t.Errorf("the first %d bytes gave a flow", cut%size)
		}
		if rest, err := w.Decode(more); err == nil { // Junk may decode, but must be used up, and be safe to read.
			want.Equal(t, "junk is used up", len(rest) < len(more), true)
			w.Outline()
		}
	})
}

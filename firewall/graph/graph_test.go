package graph

import (
	"encoding/xml"
	"flag"
	"fmt"
	"math/rand/v2"
	"net/netip"
	"os"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/ovsfw/ovsfw/firewall/policy"
	"github.com/ovsfw/ovsfw/firewall/policy/diff"
	"github.com/ovsfw/ovsfw/firewall/policyfile"
	"github.com/ovsfw/ovsfw/firewall/report"
	"github.com/ovsfw/ovsfw/fixtures/policytest"
	"github.com/ovsfw/ovsfw/fixtures/want"
)

var update = flag.Bool("update", false, "draw the manual's picture anew")

func draw(t *testing.T, p *policy.Policy) *Picture {
	return Allowed(p, want.Got(diff.Reach(t.Context(), p, diff.Question{}, time.Now()))(t))
}

func arrowsOf(p *Picture) (arrows []string) {
	for _, a := range p.Arrows {
		arrows = append(arrows, fmt.Sprintf("%s > %s: %s%s", p.byID[a.From].Title, p.byID[a.To].Title, a.Label, map[bool]string{true: " (world)"}[a.World]))
	}
	return slices.Sorted(slices.Values(arrows))
}

func TestTheManualsPicture(t *testing.T) {
	picture := draw(t, want.Got(policyfile.Load("../../fixtures/policies/shop.yaml"))(t))
	want.Equal(t, "arrows", arrowsOf(picture), []string{
		"bastion > managed: icmp, tcp 22", "lb > web: tcp 8080", "office > bastion: tcp 22", "the internet > lb: tcp 80,443 (world)",
		"web > 10.0.0.0/16: anything", "web > cache: tcp 6379", "web > db: tcp 5432", "web > payment-provider: tcp 443",
	})
	want.Equal(t, "db", picture.byID["group db"].Lines, []string{"db1, db2", "to each other: tcp 5432"})
	const path = "../../docs/graph.svg"
	if *update {
		want.NoError(t, os.WriteFile(path, picture.SVG(), 0o644))
	}
	want.Equal(t, "docs/graph.svg is up to date", string(want.Got(os.ReadFile(path))(t)) == string(picture.SVG()), true)
}

func TestAnArrowNeedsBothEndsAndAnOpenVMIsRed(t *testing.T) {
	p := policytest.TwoVMs(53)
	p.SecurityGroups[0].Rules[0].RemoteGroup = "b"
	want.Equal(t, "arrows", arrowsOf(draw(t, p)), []string{"b > a: udp 53"})
	p.SecurityGroups[0].Rules[0].Family = policy.IPv6
	want.Equal(t, "arrows between link-local addresses", arrowsOf(draw(t, p)), []string{"b > a: IPv6 udp 53"})
	p.SecurityGroups[1].Rules = nil
	p.Ports = append(p.Ports, policy.Port{Name: "open", FixedIPs: []netip.Addr{netip.MustParseAddr("10.0.0.9")}, Unfiltered: true})
	want.Equal(t, "arrows", arrowsOf(draw(t, p)), []string{"the internet > no port security: anything (world)"})
}

func TestNothingOverlapsAndEveryArrowLeadsWhereItShould(t *testing.T) {
	for seed := range uint64(20) {
		r, p := rand.New(rand.NewPCG(seed, 1)), newPicture("")
		for n := range 30 {
			p.box(fmt.Sprint(n), Ports, strings.Repeat("group ", 1+r.IntN(9)))
		}
		for range 60 {
			p.connect(policytest.Pick(r, p.Boxes...), policytest.Pick(r, p.Boxes...), fmt.Sprint("tcp ", r.IntN(3)), false)
		}
		l := newLayout(p)
		items := slices.Concat(slices.Concat(l.columns...), l.alone)
		for i, a := range items {
			if a.x < 0 || a.y-a.height/2 < -0.01 || a.x+a.width > l.width+0.01 || a.y+a.height/2 > l.height+0.01 {
				t.Fatalf("seed %d: %q is outside", seed, a.lines)
			}
			for _, b := range items[:i] {
				if a.x < b.x+b.width && b.x < a.x+a.width && max(a.y-b.y, b.y-a.y) < (a.height+b.height)/2 {
					t.Fatalf("seed %d: %q overlaps %q", seed, a.lines, b.lines)
				}
			}
		}
		var drawn, wanted []string
		for _, s := range l.segments {
			want.Equal(t, "a segment's length in columns", s.right.column-s.left.column, 1)
			if s.right.box != nil {
				ends := []string{s.trunk.origin.box.ID, s.right.box.ID}
				if s.trunk.backwards {
					slices.Reverse(ends)
				}
				drawn = append(drawn, fmt.Sprint(ends, s.trunk.label))
			}
		}
		for _, a := range p.Arrows {
			wanted = append(wanted, fmt.Sprint([]string{a.From, a.To}, a.Label))
		}
		want.Equal(t, "arrows", slices.Sorted(slices.Values(drawn)), slices.Sorted(slices.Values(wanted)))
	}
}

func TestUsersTextStaysText(t *testing.T) {
	const name = `</text><script>&"'` + "\x01"
	p := newPicture("")
	p.connect(p.box("a", Ports, name), p.box("b", Outside, "b"), name, true)
	var svg struct {
		Texts []string `xml:"g>text"`
	}
	want.NoError(t, xml.Unmarshal(p.SVG(), &svg))
	want.Contains(t, strings.Join(svg.Texts, ""), `</text><script>&"'`)
}

func TestALivePictureCountsEachConnectionOnceAndNamesTheBusiest(t *testing.T) {
	talk := func(port string, direction policy.Direction, peer netip.Addr, peerPort string) report.Talk {
		return report.Talk{Port: port, Direction: direction, Peer: peer, PeerPort: peerPort, Service: "udp 53", Connections: 1, Verdict: "allow"}
	}
	p := policytest.TwoVMs(53)
	talks := []report.Talk{talk("b", policy.Egress, p.Ports[0].FixedIPs[0], "a"), talk("a", policy.Ingress, p.Ports[1].FixedIPs[0], "b")}
	for _, n := range []byte{1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 10} {
		talks = append(talks, talk("a", policy.Ingress, netip.AddrFrom4([4]byte{192, 0, 2, n}), ""))
	}
	arrows := arrowsOf(Live(p, talks))
	want.Equal(t, "arrows", len(arrows), shownPeers+2)
	want.Contains(t, strings.Join(arrows, "\n"), "b > a: udp 53 (1)", "192.0.2.10 > a: udp 53 (2)", "others > a: udp 53 (2)")
}

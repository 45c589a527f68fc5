package sweep

import (
	"fmt"
	"regexp"
	"slices"
	"strconv"
	"strings"

	"github.com/ovsfw/ovsfw/firewall/pipeline"
	"github.com/ovsfw/ovsfw/firewall/policy"
)

// A path is what the text of a trace says about a packet, up to its verdict.
type path struct {
	verdict       policy.Verdict
	meetsFirewall bool
	// blind is set if only matches have looked at the packet's addresses and ports.
	blind bool
}

// readPath takes a packet for allowed once it is output or, on its way out, handed over.
func readPath(trace string, direction policy.Direction) path {
	p := path{blind: true}
	where := ""
	for line := range strings.Lines(trace) {
		line = strings.TrimSpace(line)
		table, priority, isLookup := readLookup(line)
		switch {
		case table == pipeline.TableEgress, table == pipeline.TableIngress:
			where = fmt.Sprintf(" (table %d, priority %s)", table, priority)
		case table == pipeline.TableSource, table == pipeline.TableArrival:
			p.meetsFirewall = true
		case table == pipeline.TableHandOver && direction == policy.Egress, line == "NORMAL", strings.HasPrefix(line, "output:"):
			p.verdict = policy.Verdict{Allow: true, Reason: fmt.Sprintf("the flows allow this %s%s", direction, where)}
			return p
		case !isLookup:
			p.blind = p.blind && isBlind(line)
		}
	}
	p.verdict = policy.Verdict{Reason: fmt.Sprintf("no %s flow allows it", direction)}
	return p
}

// readLookup reads a line such as "82. ip,reg5=0x1, priority 73, cookie 0x7". Table is -1 unless
// a flow matched.
func readLookup(line string) (table int, priority string, isLookup bool) {
	number, rest, _ := strings.Cut(line, ". ")
	parsed, err := strconv.ParseUint(number[:min(len(number), 4)], 10, 8)
	if _, priority, matched := strings.Cut(rest, "priority "); matched && err == nil {
		priority, _, _ = strings.Cut(priority, ",")
		return int(parsed), priority, true
	}
	return -1, "", err == nil
}

var (
	remarks = []string{"->", "--", "==", "Flow:", "Final flow:", "Megaflow:", "Datapath actions:", "bridge(", "recirc(", "thaw", "Resuming from"}
	// plainActions use no field of the packet that they do not name. A group's hash, say, does.
	plainActions = []string{
		"resubmit", "goto_table", "clone", "drop", "note", "set_field", "load", "move", "ct", "ct_clear",
		"push_vlan", "pop_vlan", "strip_vlan", "mod_vlan_vid", "mod_nw_tos", "set_queue", "meter",
	}
	// The name of every address and port has "src" or "dst" in it. The other two swap them.
	tupleWords = []string{"src", "dst", "nat", ",ct)"}
	// The packets of a class have the same MACs.
	withoutMACs = strings.NewReplacer("eth_src", "", "eth_dst", "")
)

// isBlind reports whether a line of a trace is known to neither read nor write an address or a port.
func isBlind(line string) bool {
	if strings.HasPrefix(line, "Flow:") && strings.Contains(line, "ct_nw_") { // The packet has a copy of its tuple.
		return false
	}
	if line == "" || slices.ContainsFunc(remarks, func(start string) bool { return strings.HasPrefix(line, start) }) {
		return true
	}
	line = withoutMACs.Replace(strings.ToLower(line))
	return slices.Contains(plainActions, line[:strings.IndexAny(line+":", ":(")]) &&
		!slices.ContainsFunc(tupleWords, func(word string) bool { return strings.Contains(line, word) })
}

var (
	sourceBits   = regexp.MustCompile(`\btp_src=\w+(?:/(\w+))?`)
	tracksInZone = regexp.MustCompile(`\bct\([^)]*zone=(\d+)`)
)

// sourcePortMask returns the bits of the source port that the switch has looked at.
func sourcePortMask(trace string) (mask uint16) {
	for line := range strings.Lines(trace) {
		if !strings.HasPrefix(line, "Megaflow:") {
			continue
		}
		if found := sourceBits.FindStringSubmatch(line); found != nil {
			bits, err := strconv.ParseUint(found[1], 0, 16)
			if err != nil {
				return 0xffff
			}
			mask |= uint16(bits)
		}
	}
	return mask
}

// trackedZone returns the first zone in which the packet is looked up, or 0.
func trackedZone(trace string) uint16 {
	for line := range strings.Lines(trace) {
		if actions, ok := strings.CutPrefix(line, "Datapath actions:"); ok {
			if found := tracksInZone.FindStringSubmatch(actions); found != nil {
				zone, _ := strconv.ParseUint(found[1], 10, 16) // The switch prints a 16-bit number.
				return uint16(zone)
			}
		}
	}
	return 0
}

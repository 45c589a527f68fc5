package ctmark

import (
	"context"
	"strings"
	"testing"
)

func FuzzParseEntry(f *testing.F) {
	f.Add("tcp,orig=(src=10.0.0.1,dst=10.0.0.2,sport=1,dport=2),reply=(src=10.0.0.2,dst=10.0.0.1,sport=2,dport=1),zone=3,mark=1,protoinfo=(state=ESTABLISHED)")
	f.Add("icmpv6,orig=(src=fd00::1,dst=fd00::2,id=7,type=128,code=0),reply=(src=fd00::2,dst=fd00::1,id=7,type=129,code=0)")
	f.Fuzz(func(t *testing.T, line string) {
		if entry, err := parseEntry(line); err == nil && (!entry.Source.IsValid() || entry.Marked() && !strings.Contains(line, "mark=")) {
			t.Errorf("%q gives %+v", line, entry)
		}
	})
}

// changingSwitch shows each listing once. The real one does not change an entry on demand.
type changingSwitch struct {
	Switch
	listings []string
	packets  int
}

func (s *changingSwitch) Control(context.Context, string, ...string) (listing string, err error) {
	listing, s.listings = s.listings[0], s.listings[1:]
	return listing, nil
}

func (s *changingSwitch) OFCtl(_ context.Context, input []byte, _ ...string) (string, error) {
	s.packets += strings.Count(string(input), "packet-out")
	return "", nil
}

func TestUserspaceEntriesThatChangeUnderASweepAreLeftAlone(t *testing.T) {
	entry := func(from, to string) string {
		return "4,orig=(src=" + from + ",dst=" + to + "),reply=(),zone=1,mark=1\n"
	}
	stays, vanishes, turns := entry("10.0.0.1", "10.0.0.9"), entry("10.0.0.2", "10.0.0.9"), entry("10.0.0.3", "10.0.0.9")
	s := &changingSwitch{listings: []string{stays + vanishes + turns, stays + entry("10.0.0.9", "10.0.0.3"), ""}}
	allow := func(context.Context, Entry) (Judgement, bool, error) { return Judgement{Verdict: Allowed}, true, nil }
	results, err := Sweep{Judge: allow}.Run(t.Context(), Userspace(s, "netdev"))
	if err != nil || len(results) != 3 || results[0].Action != Cleared || results[1].Action != Gone || results[2].Action != Gone || s.packets != 1 {
		t.Errorf("%v, %d packets: %+v", err, s.packets, results)
	}
}

func TestAUserspaceEntrySaysWhetherItHasAHelper(t *testing.T) {
	const line = "tcp,orig=(src=10.0.0.1,dst=10.0.0.2,sport=1,dport=21),reply=(src=10.0.0.2,dst=10.0.0.1,sport=21,dport=1),mark=8,protoinfo=(state=ESTABLISHED)"
	for suffix, hasHelper := range map[string]bool{"": false, ",helper=ftp": true} {
		if entry, err := parseEntry(line + suffix); err != nil || entry.HasHelper != hasHelper {
			t.Errorf("%q gives %+v, %v", suffix, entry, err)
		}
	}
}

func TestAUserspaceDataConnectionGetsThePortsOfItsRunningSession(t *testing.T) {
	entry := func(tuple, rest string) string { return "tcp,orig=(" + tuple + "),reply=()," + rest + "\n" }
	const toServer, toClient = "src=10.0.0.1,dst=10.0.0.2,", "src=10.0.0.2,dst=10.0.0.1,"
	listing := entry(toClient+"sport=20,dport=6000", "zone=1,mark=8") + entry(toServer+"sport=7,dport=5000", "zone=1,mark=8") +
		entry(toServer+"sport=7,dport=5001", "zone=2,mark=8") + entry(toServer+"sport=7,dport=5002", "zone=1") +
		entry(toServer+"sport=700,dport=21", "zone=1,mark=9,protoinfo=(state=ESTABLISHED),helper=ftp") +
		entry(toServer+"sport=699,dport=21", "zone=1,mark=8,protoinfo=(state=TIME_WAIT),helper=ftp")
	got := map[uint16][2]uint16{}
	err := Userspace(&changingSwitch{listings: []string{listing}}, "netdev").Walk(t.Context(), Filter{}, func(e Entry) { got[e.DestinationPort] = e.ControlPorts })
	for port, ports := range map[uint16][2]uint16{6000: {700, 21}, 5000: {700, 21}, 5001: {}, 5002: {}, 21: {}} {
		if err != nil || got[port] != ports {
			t.Errorf("to port %d: got %v, want %v; %v", port, got[port], ports, err)
		}
	}
}

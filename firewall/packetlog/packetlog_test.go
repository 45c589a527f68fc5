package packetlog

import (
	"fmt"
	"os"
	"path/filepath"
	"testing"

	"github.com/ovsfw/ovsfw/firewall/frame"
	"github.com/ovsfw/ovsfw/firewall/pipeline"
	"github.com/ovsfw/ovsfw/firewall/policy"
	"github.com/ovsfw/ovsfw/fixtures/frametest"
	"github.com/ovsfw/ovsfw/fixtures/policytest"
	"github.com/ovsfw/ovsfw/fixtures/want"
)

func TestALineHasTheSwitchsVerdictAndThePolicysRule(t *testing.T) {
	p := policytest.TwoVMs(53)
	sender := frametest.End{MAC: p.Ports[1].MAC, IP: p.Ports[1].FixedIPs[0]}
	receiver := frametest.End{MAC: p.Ports[0].MAC, IP: p.Ports[0].FixedIPs[0]}
	for _, c := range []struct {
		judged pipeline.Judged
		frame  []byte
		want   string
	}{
		{pipeline.Judged{Allowed: true}, frametest.UDP(sender, receiver, 40000, 53, nil), "allow rule a ingress IPv4 udp 53 10.0.0.2 40000 10.0.0.1 53"},
		{pipeline.Judged{Allowed: true, IsReply: true}, frametest.UDP(receiver, sender, 53, 40000, nil), "allow rule a ingress IPv4 udp 53 10.0.0.2 40000 10.0.0.1 53"},
		{pipeline.Judged{Allowed: true, Audited: true}, frametest.UDP(sender, receiver, 40000, 54, nil), "audit no_rule   10.0.0.2 40000 10.0.0.1 54"},
		{pipeline.Judged{Reason: pipeline.Spoofed}, frametest.UDP(sender, receiver, 40000, 53, nil), "drop spoofed   10.0.0.2 40000 10.0.0.1 53"},
	} {
		c.judged.Direction = policy.Ingress
		l := describe(policy.NewIndex(p), &p.Ports[0], c.judged, frame.Read(c.frame))
		want.Equal(t, "the line", fmt.Sprintln(l.Verdict, l.Reason, l.Group, l.Rule, l.Source, l.SourcePort, l.Destination, l.DestinationPort), c.want+"\n")
	}
}

func TestTheLogFollowsARotation(t *testing.T) {
	out := &output{path: filepath.Join(t.TempDir(), "packets.log")}
	defer out.close()
	want.NoError(t, out.write([]any{1}))
	want.NoError(t, os.Rename(out.path, out.path+".1"))
	want.NoError(t, out.write([]any{2}))
	want.Equal(t, "the new file", string(want.Got(os.ReadFile(out.path))(t)), "2\n")
}

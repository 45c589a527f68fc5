package policyfile

import (
	"os"
	"path/filepath"
	"testing"
	"time"

	"github.com/ovsfw/ovsfw/firewall/policy"
)

type offers []*policy.Policy

func (o *offers) Offer(p *policy.Policy) { *o = append(*o, p) }
func (*offers) Report(error)             {}

func TestAFileWrittenAfterAGapMustBeQuietFirst(t *testing.T) {
	var got offers
	f := &follower{path: filepath.Join(t.TempDir(), "policy.yaml"), sink: &got}
	write := func() {
		if err := os.WriteFile(f.path, []byte("version: 1\nports: []"), 0o600); err != nil {
			t.Fatal(err)
		}
	}
	write()
	f.load()
	if err := os.Rename(f.path, f.path+"~"); err != nil {
		t.Fatal(err)
	}
	f.look()
	f.firstChange = time.Now().Add(time.Hour) // However slow this machine is.
	write()
	if f.look(); len(got) != 1 || f.due.IsZero() {
		t.Errorf("%d policies were offered at once", len(got))
	}
}

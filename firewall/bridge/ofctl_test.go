package bridge

import (
	"errors"
	"os"
	"path/filepath"
	"testing"

	"github.com/ovsfw/ovsfw/firewall/flow"
	"github.com/ovsfw/ovsfw/fixtures/want"
)

// Only the switch's own no means that nothing has changed. The real tool does not fail on demand.
func TestOnlyAnErrorFromTheSwitchIsARefusal(t *testing.T) {
	bundle := flow.Bundle{Add: []flow.Flow{{Actions: flow.Normal}}}
	for _, c := range []struct {
		script, words string
		refused       bool
	}{
		{"echo 'Error OFPFMFC_TABLE_FULL for: OFPT_FLOW_MOD' >&2; exit 1", "TABLE_FULL", true},
		{"echo 'connection reset' >&2; exit 1", "connection reset", false},
		{"kill -KILL $$", "killed", false},
		{"echo 'normalization changed ofp match' >&2", "widened a flow", false},
	} {
		dir := t.TempDir()
		t.Setenv("PATH", dir)
		tool := NewOfctl("nowhere")
		want.Fails(t, tool.Commit(t.Context(), bundle), "not on PATH")
		want.NoError(t, os.WriteFile(filepath.Join(dir, "ovs-ofctl"), []byte("#!/bin/sh\nread -r _\n"+c.script), 0o700))
		done := tool.ExpectCommit(t.Context())
		for range 2 { // The first has a process that is waiting.
			err := tool.Commit(t.Context(), bundle)
			want.Fails(t, err, c.words)
			want.Equal(t, c.words+" is a refusal", errors.As(err, new(*RefusedError)), c.refused)
		}
		done()
	}
}

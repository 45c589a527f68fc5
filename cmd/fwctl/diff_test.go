package main

import (
	"encoding/json"
	"strings"
	"testing"

	"github.com/ovsfw/ovsfw/fixtures/want"
)

func TestDiffsStatusesAndWords(t *testing.T) {
	old, next := tempFile(t, denyingPolicy), tempFile(t, strings.Replace(denyingPolicy, "ports: 25", "ports: [25, 465]", 1))
	for _, c := range []struct {
		arguments string
		status    int
		words     string
	}{
		{old + " " + old + " --exit-code", 0, "no difference"},
		{old + " " + next, 0, "a: allow -> reject: egress IPv4 tcp 465 to anywhere\n  example: tcp 10.0.0.1:49152 > 203.0.113.9:465"},
		{old + " " + next + " --exit-code", 1, "new: allow -> audit"},
		{old + " nope.yaml", 2, "nope.yaml: no such file"},
		{old, 2, "2 arg"},
	} {
		status, stdout, stderr := fwctl(t, "diff "+c.arguments)
		want.Equal(t, c.arguments, status, c.status)
		want.Contains(t, stdout+stderr, c.words)
	}
	_, stdout, _ := fwctl(t, "diff -o json "+old+" "+next)
	var report struct{ Differences []struct{ Traffic string } }
	want.NoError(t, json.Unmarshal([]byte(stdout), &report))
	want.Equal(t, "the traffic", report.Differences[0].Traffic, "tcp 465")
}

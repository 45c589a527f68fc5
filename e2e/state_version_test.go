package e2e

import (
	"testing"
)

func TestTheFirstReleaseRefusesStateThatItWouldMisread(t *testing.T) {
	w := newWorld(t)
	released := buildRelease(t, "b01d085")
	export := []string{released, "--bridge", w.Bridge, "export", "--last-good"}
	w.Feed("", released, "--bridge", w.Bridge, "apply", "-f", w.file(spec{a: in("tcp", 22)}))
	contains(t, w.fwctl("export --last-good"), "ports: 22")

	w.apply(spec{a: in("tcp", 22) + "{direction: ingress, action: drop, protocol: udp},"})
	w.fails(1, "format version 3", export)

	w.Feed("", released, "--bridge", w.Bridge, "apply", "-f", w.file(spec{a: in("tcp", 23)})) // The way down.
	contains(t, w.Feed("", export...), "ports: 23")
}

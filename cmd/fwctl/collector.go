package main

import (
	"cmp"
	"os"
	"runtime"
	"runtime/debug"
	"runtime/metrics"
	"sync/atomic"
)

// The slack is how much garbage may gather between two collections.
const (
	usualSlack = 32 << 20
	// tightSlack is for a sweep, which is run on a host in trouble, and may hold a whole conntrack table.
	tightSlack = 12 << 20
)

var slack atomic.Uint64

// paceCollector gives the heap the same slack whatever its size, so that one with a long list in it does not double.
// docs/performance.md says what that saves.
func paceCollector() {
	if os.Getenv("GOGC") != "" {
		return
	}
	live := []metrics.Sample{{Name: "/gc/heap/live:bytes"}}
	metrics.Read(live)
	debug.SetGCPercent(int(min(max(100*cmp.Or(slack.Load(), usualSlack)/(live[0].Value.Uint64()+1), 25), 200)))
	runtime.AddCleanup(new([64]byte), func(struct{}) { paceCollector() }, struct{}{}) // Again after the next collection.
}

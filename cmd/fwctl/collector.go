package main

import (
	"os"
	"runtime"
	"runtime/debug"
	"runtime/metrics"
)

// slack is how much garbage may gather between two collections.
const slack = 32 << 20

// paceCollector gives the heap the same slack whatever its size, so that one with a long list in it does not double.
// docs/performance.md says what that saves.
func paceCollector() {
	if os.Getenv("GOGC") != "" {
		return
	}
	live := []metrics.Sample{{Name: "/gc/heap/live:bytes"}}
	metrics.Read(live)
	debug.SetGCPercent(int(min(max(100*slack/(live[0].Value.Uint64()+1), 25), 200)))
	runtime.AddCleanup(new([64]byte), func(struct{}) { paceCollector() }, struct{}{}) // Again after the next collection.
}

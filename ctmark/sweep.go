package ctmark

import (
	"cmp"
	"context"
	"slices"
	"sync/atomic"
)

// Verdict is what a judge finds about a connection.
type Verdict string

// The verdicts. Only Allowed clears a mark: freeing a denied connection would revive it.
const (
	Allowed Verdict = "allow"
	Denied  Verdict = "drop"
	Unknown Verdict = "unknown"
)

// Action is what a sweep did with an entry.
type Action string

// The actions.
const (
	Cleared    Action = "cleared"
	WouldClear Action = "would clear"
	Kept       Action = "kept"
	// Gone is an entry that ended, healed or was replaced while the sweep ran.
	Gone Action = "gone"
)

// Judgement is a verdict with the port that it is for, if known, and the reason.
type Judgement struct {
	Verdict Verdict
	Port    string
	Reason  string
}

// Result is what a sweep found and did about one marked entry.
type Result struct {
	Entry
	Judgement
	Action Action
}

// Sweep is one pass over the marked entries of a table.
type Sweep struct {
	// Prepare, unless nil, is given each batch of entries before Judge is asked about them.
	Prepare func(ctx context.Context, batch []Entry) error
	// Judge decides an entry. With chosen false, the entry is left alone and not reported.
	Judge func(ctx context.Context, entry Entry) (judgement Judgement, chosen bool, err error)
	// Zones, unless nil, are the only zones to sweep.
	Zones  map[uint16]bool
	DryRun bool
	// Progress, unless nil, is called after each entry. Total grows until the table has been read.
	Progress func(done, total int)
}

// batchSize bounds how long a judged entry waits for its mark to be cleared.
const batchSize = 4096

// Run sweeps the table, and returns the results by zone and tuple. With an error, it returns
// those so far. It calls the sweep's functions on the caller's goroutine.
func (s Sweep) Run(ctx context.Context, table Table) (results []Result, err error) {
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	marked, err := startReading(ctx, table, Filter{MarkedOnly: true, Zones: s.Zones})
	if err != nil {
		return nil, err
	}
	done := 0
	progress := func() {
		if done++; s.Progress != nil {
			s.Progress(done, int(marked.count.Load()))
		}
	}
	for entries := range marked.arrivals {
		for batch := range slices.Chunk(entries, batchSize) {
			if err == nil {
				results, err = s.sweepBatch(ctx, table, batch, slices.Grow(results, len(batch)), progress)
			}
		}
		if err != nil {
			cancel()
		}
	}
	slices.SortFunc(results, func(a, b Result) int { return a.compare(&b.Entry) })
	return results, cmp.Or(err, marked.err)
}

// A reading is a walk that goes on while its first entries are swept.
type reading struct {
	// arrivals must be read to its end. Then err is the walk's.
	arrivals chan []Entry
	err      error
	count    atomic.Int64
}

func startReading(ctx context.Context, table Table, filter Filter) (*reading, error) {
	walk, err := table.walker()
	if err != nil {
		return nil, err
	}
	r := &reading{arrivals: make(chan []Entry)}
	go func() {
		defer close(r.arrivals)
		var waiting []Entry
		r.err = walk(ctx, filter, func(e Entry) {
			r.count.Add(1)
			if waiting = append(waiting, e); len(waiting) >= table.leastBatch() {
				select {
				case r.arrivals <- waiting:
					waiting = nil
				default: // The walk has a deadline, so it does not wait for a slow judge.
				}
			}
		})
		if r.err == nil {
			r.arrivals <- waiting
		}
	}()
	return r, nil
}

// sweepBatch judges and clears some entries, and appends them to results.
func (s Sweep) sweepBatch(ctx context.Context, table Table, batch []Entry, results []Result, progress func()) ([]Result, error) {
	if s.Prepare != nil {
		if err := s.Prepare(ctx, batch); err != nil {
			return results, err
		}
	}
	wrong, positions := make([]Entry, 0, len(batch)), make([]int, 0, len(batch))
	for _, entry := range batch {
		judgement, chosen, err := s.Judge(ctx, entry)
		if err != nil {
			return results, err
		}
		if chosen && judgement.Verdict == Allowed {
			wrong, positions = append(wrong, entry), append(positions, len(results))
		}
		if chosen {
			results = append(results, Result{entry, judgement, Kept})
		}
		progress()
	}
	actions, err := s.clear(ctx, table, wrong)
	for i, action := range actions {
		results[positions[i]].Action = action
	}
	return results, err
}

func (s Sweep) clear(ctx context.Context, table Table, wrong []Entry) ([]Action, error) {
	if s.DryRun || len(wrong) == 0 {
		return slices.Repeat([]Action{WouldClear}, len(wrong)), nil
	}
	return table.unmark(ctx, wrong)
}

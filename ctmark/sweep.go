package ctmark

import (
	"cmp"
	"context"
	"slices"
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
	// Judgement is shared with other results, because a whole table may be marked.
	*Judgement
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
	// Progress, unless nil, is called after each entry.
	Progress func(done, total int)
}

// batchSize bounds how long a judged entry waits for its mark to be cleared.
const batchSize = 4096

// Run sweeps the table, and returns the results by zone and tuple. With an error, it returns
// those so far. It calls the sweep's functions on the caller's goroutine.
func (s Sweep) Run(ctx context.Context, table Table) (results []*Result, err error) {
	shared := map[Judgement]*Judgement{}
	if err := table.Walk(ctx, Filter{MarkedOnly: true, Zones: s.Zones}, func(e Entry) { results = append(results, &Result{Entry: e}) }); err != nil {
		return nil, err
	}
	done := 0
	afterEach := func(r *Result) {
		r.Judgement = cmp.Or(shared[*r.Judgement], r.Judgement)
		shared[*r.Judgement] = r.Judgement
		if done++; s.Progress != nil {
			s.Progress(done, len(results))
		}
	}
	for batch := range slices.Chunk(results, batchSize) {
		if err = s.sweepBatch(ctx, table, batch, afterEach); err != nil {
			break
		}
	}
	results = slices.DeleteFunc(results, func(r *Result) bool { return r.Action == "" })
	slices.SortFunc(results, func(a, b *Result) int { return a.compare(&b.Entry) })
	return results, err
}

// sweepBatch judges and clears some entries. Those that are not chosen get no action.
func (s Sweep) sweepBatch(ctx context.Context, table Table, batch []*Result, afterEach func(*Result)) error {
	if s.Prepare != nil {
		if err := s.Prepare(ctx, entriesOf(batch)); err != nil {
			return err
		}
	}
	var wrong []*Result
	for _, result := range batch {
		judgement, chosen, err := s.Judge(ctx, result.Entry)
		if err != nil {
			return err
		}
		result.Judgement = &judgement
		if chosen {
			result.Action = Kept
		}
		if chosen && judgement.Verdict == Allowed {
			wrong = append(wrong, result)
		}
		afterEach(result)
	}
	actions, err := s.clear(ctx, table, entriesOf(wrong))
	for i, action := range actions {
		wrong[i].Action = action
	}
	return err
}

func entriesOf(results []*Result) []Entry {
	entries := make([]Entry, len(results))
	for i, result := range results {
		entries[i] = result.Entry
	}
	return entries
}

func (s Sweep) clear(ctx context.Context, table Table, wrong []Entry) ([]Action, error) {
	if s.DryRun || len(wrong) == 0 {
		return slices.Repeat([]Action{WouldClear}, len(wrong)), nil
	}
	return table.unmark(ctx, wrong)
}

package life

import (
	"cmp"
	"fmt"
	"iter"
	"math/rand/v2"
	"os"
	"regexp"
	"slices"
	"strconv"
	"testing"
	"time"

	"github.com/ovsfw/ovsfw/e2e/lab"
	"github.com/ovsfw/ovsfw/fixtures/want"
)

// A step is an event with its random choice.
type step struct {
	*event
	choice int
}

func setting(variable string, usual int) int {
	if n, err := strconv.Atoi(os.Getenv(variable)); err == nil {
		return n
	}
	return usual
}

// generate returns the steps of a seed, without end. Those that are not possible when their turn comes are passed over.
func generate(seed int, allowed *regexp.Regexp) iter.Seq[step] {
	var pool []*event
	for i := range events {
		if allowed.MatchString(events[i].name) {
			pool = append(pool, slices.Repeat([]*event{&events[i]}, events[i].weight)...)
		}
	}
	random := rand.New(rand.NewPCG(uint64(seed), 0))
	return func(yield func(step) bool) {
		for yield(step{pool[random.IntN(len(pool))], random.IntN(1000)}) {
		}
	}
}

// An attempt is the lab's T for one life, whose failure must not end the test: it is then lived again, shorter.
type attempt struct {
	*testing.T
	cleanups []func()
}

type failure string

func (a *attempt) Cleanup(cleanup func())            { a.cleanups = append(a.cleanups, cleanup) }
func (a *attempt) Fatalf(format string, args ...any) { panic(failure(fmt.Sprintf(format, args...))) }

// live takes a new host through at most so many steps. It returns those that it took, and what went wrong.
func live(t *testing.T, fwctl string, steps iter.Seq[step], most int) (taken []step, problem failure) {
	a := &attempt{T: t}
	defer func() {
		cause := recover()
		for _, cleanup := range slices.Backward(a.cleanups) {
			cleanup()
		}
		if problem, _ = cause.(failure); cause != nil && problem == "" {
			panic(cause)
		}
	}()
	w := newWorld(a, fwctl)
	for s := range steps {
		if len(taken) == most {
			break
		}
		if s.can == nil || s.can(w) {
			taken = append(taken, s)
			s.do(w, s.choice)
			w.check()
		}
	}
	return taken, ""
}

// shorten looks for the shortest end of a life that fails too, and then leaves out ever smaller runs of its
// steps, until its time is up.
func shorten(steps []step, fails func([]step) (taken []step, failed bool)) []step {
	deadline := time.Now().Add(3 * time.Minute)
	for size := 1; size < len(steps) && time.Now().Before(deadline); size *= 2 {
		if taken, failed := fails(steps[len(steps)-size:]); failed {
			steps = taken
		}
	}
	for size := len(steps) / 2; size > 0; size /= 2 {
		for start := 0; start+size < len(steps) && time.Now().Before(deadline); {
			if taken, failed := fails(slices.Concat(steps[:start], steps[start+size:])); failed {
				steps = taken
			} else {
				start += size
			}
		}
	}
	return steps
}

func story(steps []step) (text string) {
	for _, s := range steps {
		text += fmt.Sprintf("\n  %s (%d)", s.name, s.choice)
	}
	return text
}

func TestShortenFindsTheStepsThatMatter(t *testing.T) {
	var steps []step
	for choice := range 40 {
		steps = append(steps, step{choice: choice})
	}
	shortest := shorten(steps, func(steps []step) ([]step, bool) { return steps, slices.Contains(steps, step{choice: 17}) })
	want.Equal(t, "the steps", shortest, []step{{choice: 17}, {choice: 39}})
}

func TestAHostsLife(t *testing.T) {
	fwctl, seed := lab.Fwctl(t), setting("OVSFW_SEED", 1)
	taken, problem := live(t, fwctl, generate(seed, regexp.MustCompile(os.Getenv("OVSFW_EVENTS"))), setting("OVSFW_STEPS", 250))
	if problem == "" {
		counts := map[string]int{}
		for _, s := range taken {
			counts[s.name]++
		}
		t.Logf("seed %d, %d steps: %v", seed, len(taken), counts)
		return
	}
	t.Errorf("seed %d, step %d: %s\nafter:%s", seed, len(taken), problem, story(taken[max(0, len(taken)-20):]))
	shortest := shorten(taken, func(steps []step) ([]step, bool) {
		taken, again := live(t, fwctl, slices.Values(steps), len(steps))
		problem = cmp.Or(again, problem)
		return taken, again != ""
	})
	t.Errorf("the shortest life that was found to fail:%s\nand then: %s", story(shortest), problem)
}

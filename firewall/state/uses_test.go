package state

import (
	"testing"
	"time"

	"github.com/ovsfw/ovsfw/fixtures/want"
)

func TestAUseIsAnyChangeOfACounterButToZero(t *testing.T) {
	minute := func(n int) time.Time { return time.Unix(int64(60*n), 0) }
	uses := Uses{}
	for n, step := range []struct {
		packets uint64
		last    time.Time
	}{{0, time.Time{}}, {7, minute(1)}, {7, minute(1)}, {0, minute(1)}, {7, minute(4)}, {2, minute(5)}} {
		uses.Count("rule", step.packets, minute(n))
		want.Equal(t, "the record", uses["rule"], Use{Since: minute(0), Last: step.last, Packets: step.packets})
	}
	sum := Uses{}
	sum.Add(Uses{"rule": {Since: minute(3), Last: minute(9)}, "other": {Since: minute(2)}})
	sum.Add(uses)
	want.Equal(t, "the sum", sum, Uses{"rule": {Since: minute(0), Last: minute(9)}, "other": {Since: minute(2)}})
}

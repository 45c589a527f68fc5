package flow

import (
	"fmt"
	"strconv"
	"strings"
	"time"
)

// A flow that must end by itself says when, in a note after its actions. The switch keeps only the length
// of a time-out, and by that alone nobody could tell whether a flow has the right one.
const (
	endPrefix = ",note:"
	// endFormat is the Unix time in six bytes, as the switch prints a note.
	endFormat = "%02x.%02x.%02x.%02x.%02x.%02x"
	endLength = len(endPrefix) + len("00.00.00.00.00.00")
)

// Until adds a note of when the flow ends, unless that time is zero.
func (a Actions) Until(end time.Time) Actions {
	if end.IsZero() {
		return a
	}
	s := wire.AppendUint64(nil, uint64(end.Add(time.Second-1).Unix()))
	return a + endPrefix + Actions(fmt.Sprintf(endFormat, s[2], s[3], s[4], s[5], s[6], s[7]))
}

// End returns the time of [Actions.Until], rounded up to a second, or zero.
func (a Actions) End() time.Time {
	digits, noted := strings.CutPrefix(string(a[max(0, len(a)-endLength):]), endPrefix)
	if !noted {
		return time.Time{}
	}
	seconds, err := strconv.ParseInt(strings.ReplaceAll(digits, ".", ""), 16, 64)
	if err != nil {
		return time.Time{}
	}
	return time.Unix(seconds, 0)
}

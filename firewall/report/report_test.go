package report

import (
	"testing"

	"github.com/ovsfw/ovsfw/fixtures/want"
)

func TestAStatusIsHealthyOnlyWithoutProblemsOrInterference(t *testing.T) {
	status := NewStatus("br-int")
	status.Warnings = []string{"a warning"}
	want.Equal(t, "healthy with a warning", Conclude(status).Healthy, true)
	status.Problems = []string{"b", "a"}
	status.Interference = []Interference{{Problem: "a"}, {Problem: "c"}}
	want.Equal(t, "the problems", Conclude(status).Problems, []string{"a", "b", "c"})
	want.Equal(t, "healthy", status.Healthy, false)
}

func TestALongListIsCounted(t *testing.T) {
	want.Equal(t, "lists", []string{ListSome(2, []string{"a", "b"}), ListSome(2, []string{"a", "b", "c"})}, []string{"a, b", "a, b and 1 more"})
}

package report

// The levels of a [Finding].
const (
	OK      = "ok"
	Warning = "warning"
	Failure = "failure"
)

// Finding is one answer to the question whether ovsfw can run on a host.
type Finding struct {
	// Check is a word for what was looked at, such as "switch" or "flows".
	Check string `json:"check"`
	// Level is "ok", "warning" if something will differ, or "failure" if it must be mended first.
	Level   string `json:"level"`
	Message string `json:"message"`
	// Mend says what to do, unless the level is "ok".
	Mend string `json:"mend,omitempty"`
}

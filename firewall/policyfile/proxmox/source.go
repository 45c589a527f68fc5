package proxmox

import (
	"bytes"
	"cmp"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"slices"
	"strings"

	"github.com/ovsfw/ovsfw/firewall/text"
)

// maxFileSize is above the 1 MiB that Proxmox's own file system takes.
const maxFileSize = 4 << 20

// A line is one of a file's that says something.
type line struct {
	file          string
	number        int
	text, comment string
	// commented is set if it has a "#", even with nothing after it.
	commented bool
}

// A note is about something that is not carried over as it was.
type note struct {
	line
	text string
}

// notef is for what leaves the policy as strict as Proxmox was, or stricter.
func (im *importer) notef(at line, format string, args ...any) {
	im.notes = append(im.notes, note{at, fmt.Sprintf(format, args...)})
}

// AllowsMore is in each note about something that Proxmox may have denied, and the policy does not.
const AllowsMore = "ALLOWS MORE: "

func (im *importer) allowsMoref(at line, format string, args ...any) {
	im.notef(at, AllowsMore+format, args...)
}

// sortedNotes returns each once, in the order of the files.
func (im *importer) sortedNotes() (notes []string) {
	slices.SortFunc(im.notes, func(a, b note) int {
		return cmp.Or(cmp.Compare(a.file, b.file), cmp.Compare(a.number, b.number), cmp.Compare(a.text, b.text))
	})
	for _, n := range im.notes {
		if n.number == 0 {
			notes = append(notes, fmt.Sprintf("%s: %s", n.file, n.text))
		} else {
			notes = append(notes, fmt.Sprintf("%s:%d: %s", n.file, n.number, n.text))
		}
	}
	return slices.Compact(notes)
}

// readLines leaves out blank lines and those that are only a comment. A file that does not exist has none.
func (im *importer) readLines(name string) (lines []line, err error) {
	file, err := im.files.Open(name)
	if errors.Is(err, fs.ErrNotExist) {
		return nil, nil
	}
	if err != nil {
		return nil, err
	}
	defer file.Close()
	data, err := io.ReadAll(io.LimitReader(text.NewReader(file), maxFileSize+1))
	switch {
	case err != nil:
		return nil, fmt.Errorf("%s: %w", name, err)
	case len(data) > maxFileSize:
		return nil, fmt.Errorf("%s is larger than the limit of %d MiB", name, maxFileSize>>20)
	case bytes.ContainsRune(data, 0):
		return nil, fmt.Errorf("%s is not text; save it as UTF-8", name)
	}
	for i, whole := range strings.Split(strings.NewReplacer("\r\n", "\n", "\r", "\n").Replace(string(data)), "\n") {
		content, comment, commented := strings.Cut(whole, "#")
		if content = strings.TrimSpace(content); content != "" {
			lines = append(lines, line{name, i + 1, content, strings.TrimSpace(comment), commented})
		}
	}
	return lines, nil
}

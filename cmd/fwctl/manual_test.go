package main

import (
	"bytes"
	"cmp"
	"io/fs"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/ovsfw/ovsfw/fixtures/want"
)

func readPages(t *testing.T) map[string]string {
	pages := map[string]string{}
	for _, path := range append(want.Got(filepath.Glob("../../docs/*.md"))(t), "../../README.md", "../../CHANGELOG.md") {
		pages[path] = string(want.Got(os.ReadFile(path))(t))
	}
	return pages
}

var (
	fencedBlock = regexp.MustCompile("(?s)```(yaml|console)\n(.*?)```")
	namedFile   = regexp.MustCompile(`^# (\S+\.yaml)\n`)
	timeOfDay   = regexp.MustCompile(`\d{4}-\d\d-\d\dT[\d:]+Z`)
)

// A page that has named files is a story: its files are written, and its commands run, in order, on one switch.
// In what they must print, "..." is any text. The other pages' commands need real guests, and e2e runs those.
func TestTheManualsExamplesPrintWhatItShows(t *testing.T) {
	ran := 0
	for path, page := range readPages(t) {
		blocks := fencedBlock.FindAllStringSubmatch(page, -1)
		if !slices.ContainsFunc(blocks, func(block []string) bool { return namedFile.MatchString(block[2]) }) {
			continue
		}
		t.Run(filepath.Base(path), func(t *testing.T) {
			h := newHost(t)
			t.Chdir(h.Dir)
			for _, block := range blocks {
				if name := namedFile.FindStringSubmatch(block[2]); name != nil {
					h.write(name[1], block[2])
				}
				for _, example := range strings.Split("\n"+block[2], "\n$ fwctl ")[1:] {
					line, shown, _ := strings.Cut(example, "\n")
					_, stdout, stderr := h.try(line)
					pattern := strings.ReplaceAll(regexp.QuoteMeta(timeless(shown)), `\.\.\.`, ".*")
					if !regexp.MustCompile("(?s)^" + pattern + "$").MatchString(timeless(stdout)) {
						t.Errorf("fwctl %s prints:\n%s%s\nand the manual shows:\n%s", line, stdout, stderr, shown)
					}
					ran++
				}
			}
		})
	}
	if ran < 8 {
		t.Errorf("only %d examples ran", ran)
	}
}

func timeless(text string) string { return strings.TrimSpace(timeOfDay.ReplaceAllString(text, "TIME")) }

func TestTheManualsLinksLeadSomewhere(t *testing.T) {
	pages := readPages(t)
	anchorOf := func(heading string) string {
		return strings.ReplaceAll(regexp.MustCompile(`[^\w -]`).ReplaceAllString(strings.ToLower(heading), ""), " ", "-")
	}
	for path, page := range pages {
		for _, link := range regexp.MustCompile(`\]\(([^):#]*)(?:#([^)]+))?\)`).FindAllStringSubmatch(page, -1) {
			target := filepath.Join(filepath.Dir(path), cmp.Or(link[1], filepath.Base(path)))
			_, err := os.Stat(target)
			headings := regexp.MustCompile(`(?m)^#+ (.*)`).FindAllStringSubmatch(pages[target], -1)
			if err != nil || link[2] != "" && !slices.ContainsFunc(headings, func(h []string) bool { return anchorOf(h[1]) == link[2] }) {
				t.Errorf("%s: %s leads nowhere", path, link[0])
			}
		}
	}
}

func TestTroubleshootingQuotesRealMessages(t *testing.T) {
	var source []byte
	want.NoError(t, filepath.WalkDir("../../firewall", func(path string, _ fs.DirEntry, err error) error {
		if strings.HasSuffix(path, ".go") && !strings.HasSuffix(path, "_test.go") {
			source = append(source, want.Got(os.ReadFile(path))(t)...)
		}
		return err
	}))
	for _, heading := range regexp.MustCompile("(?m)^### `(.*)`").FindAllStringSubmatch(readPages(t)["../../docs/troubleshooting.md"], -1) {
		want.Equal(t, "a message has "+heading[1], bytes.Contains(source, []byte(heading[1])), true)
	}
}

func TestTheJSONPageHasEveryKeyOfTheReports(t *testing.T) {
	page := readPages(t)["../../docs/json.md"] + readPages(t)["../../docs/commands.md"]
	for _, path := range want.Got(filepath.Glob("../../firewall/report/*.go"))(t) {
		for _, tag := range regexp.MustCompile(`json:"(\w+)`).FindAllSubmatch(want.Got(os.ReadFile(path))(t), -1) {
			want.Equal(t, "the manual has the key "+string(tag[1]), strings.Contains(page, "`"+string(tag[1])+"`"), true)
		}
	}
}

func TestImportsRunAsTheArchitectureSays(t *testing.T) {
	const module = "github.com/ovsfw/ovsfw/"
	var order []string
	for _, row := range regexp.MustCompile("(?m)^\\| [\\w ]+ \\| (`.*?`) \\|").FindAllStringSubmatch(readPages(t)["../../docs/architecture.md"], -1) {
		order = append(order, strings.Split(strings.ReplaceAll(row[1], "`", ""), ", ")...)
	}
	position := func(path string) int {
		return slices.Index(order, strings.TrimPrefix(strings.TrimPrefix(path, module), "firewall/"))
	}
	listing := want.Got(exec.Command("go", "list", "-deps", "-f", `{{.ImportPath}} {{join .Imports " "}}`, ".").Output())(t)
	for line := range strings.Lines(string(listing)) {
		paths := slices.DeleteFunc(strings.Fields(line), func(path string) bool { return !strings.HasPrefix(path, module) })
		for i, imported := range paths {
			if position(imported) < 0 || i > 0 && position(imported) <= position(paths[0]) {
				t.Errorf("%s imports %s", paths[0], imported)
			}
		}
	}
}

package main

import (
	"bufio"
	"bytes"
	"encoding/json"
	"fmt"
	"io"
	"iter"
	"os"
	"slices"
	"strings"
	"time"

	"github.com/mattn/go-runewidth"
	"golang.org/x/term"

	"github.com/ovsfw/ovsfw/firewall/text"
)

func textWidth(cell string) int {
	if text.IsASCII(cell) {
		return len(cell)
	}
	return runewidth.StringWidth(cell)
}

// terminalSize is 0 for anything but a terminal.
func terminalSize(w io.Writer) (width, height int) {
	file, ok := w.(*os.File)
	if !ok || !term.IsTerminal(int(file.Fd())) {
		return 0, 0
	}
	if width, height, err := term.GetSize(int(file.Fd())); err == nil && width > 0 {
		return width, height
	}
	return 80, 24
}

// A page writes text for people.
type page struct {
	io.Writer
	// width is 0 if lines may have any length.
	width  int
	colour bool
	// cuts keeps each row of a table to one line.
	cuts bool
}

func newPage(w io.Writer) page {
	width, _ := terminalSize(w)
	return page{Writer: w, width: width, colour: width > 0 && os.Getenv("NO_COLOR") == "" && os.Getenv("TERM") != "dumb"}
}

const (
	red    = "31"
	green  = "32"
	yellow = "33"
)

var colours = map[string]string{
	"allow": green, "cleared": green, "filtered": green, "healthy": green, "+": green, "ok:": green,
	"drop": red, "reject": red, "closed": red, "unhealthy": red, "-": red, "problem:": red, "failure:": red, "UNFILTERED:": red, "DIFFERS:": red,
	"unknown": yellow, "would clear": yellow, "unfiltered": yellow, "audit": yellow, "waiting": yellow, "warning:": yellow,
}

// paint colours a word that has a colour of its own.
func (p page) paint(word string) string {
	if code := colours[word]; p.colour && code != "" {
		return "\x1b[" + code + "m" + word + "\x1b[0m"
	}
	return word
}

// linef writes a line. Its string arguments may be users' text.
func (p page) linef(format string, args ...any) {
	for i, arg := range args {
		if word, ok := arg.(string); ok {
			args[i] = p.paint(text.Escape(word))
		}
	}
	fmt.Fprintf(p, format+"\n", args...)
}

const columnGap = 2

// table writes rows under a header. On a terminal the widest columns wrap until it fits.
func (p page) table(header []string, rows [][]string) {
	if len(rows) > 0 {
		p.longTable(header, slices.Values(rows))
	}
}

// longTable goes through the rows twice, and keeps none.
func (p page) longTable(header []string, body iter.Seq[[]string]) {
	rows := func(yield func([]string) bool) {
		if yield(escaped(header)) {
			body(func(row []string) bool { return yield(escaped(row)) })
		}
	}
	widths := make([]int, len(header))
	for row := range rows {
		for i := range row {
			widths[i] = max(widths[i], textWidth(row[i]))
		}
	}
	total := columnGap * (len(widths) - 1)
	for _, width := range widths {
		total += width
	}
	for ; p.width > 0 && total > p.width && slices.Max(widths) > 2; total-- {
		widths[slices.Index(widths, slices.Max(widths))]--
	}
	out := bufio.NewWriterSize(p, 64<<10)
	var line []byte
	for row := range rows {
		for slices.ContainsFunc(row, func(rest string) bool { return rest != "" }) {
			line = line[:0]
			for i := range row {
				var cell string
				if p.cuts {
					row[i] = runewidth.Truncate(row[i], widths[i], "…")
				}
				cell, row[i] = wrap(row[i], widths[i])
				line = append(append(line, p.paint(cell)...), strings.Repeat(" ", widths[i]+columnGap-textWidth(cell))...)
			}
			_, _ = out.Write(append(bytes.TrimRight(line, " "), '\n'))
		}
	}
	_ = out.Flush()
}

// sparseTable leaves out the columns that are empty in every row.
func (p page) sparseTable(header []string, rows [][]string) {
	for column := len(header) - 1; column >= 0; column-- {
		if !slices.ContainsFunc(rows, func(row []string) bool { return row[column] != "" }) {
			header = slices.Delete(header, column, column+1)
			for i := range rows {
				rows[i] = slices.Delete(rows[i], column, column+1)
			}
		}
	}
	p.table(header, rows)
}

func escaped(row []string) []string {
	safe := make([]string, len(row))
	for i, cell := range row {
		safe[i] = text.Escape(cell)
	}
	return safe
}

// wrap takes a line's worth from text, at a space if it can.
func wrap(text string, width int) (line, rest string) {
	if textWidth(text) <= width {
		return text, ""
	}
	line = runewidth.Truncate(text, width, "")
	if space := strings.LastIndexByte(line, ' '); line != text && space > 0 && text[len(line)] != ' ' {
		line = line[:space]
	}
	return line, strings.TrimLeft(text[len(line):], " ")
}

func rowsOf[T any](items []T, cells func(T) []string) [][]string {
	rows := make([][]string, len(items))
	for i, item := range items {
		rows[i] = cells(item)
	}
	return rows
}

// print writes a command's result as JSON, or lets text write it for people.
func (a *app) print(result any, text func(page)) error {
	if a.output == "text" {
		text(newPage(a.stdout))
		return nil
	}
	_, err := a.stdout.Write(append(a.encode(result, ""), '\n'))
	return err
}

// encode begins every line but the first with the margin.
func (a *app) encode(value any, margin string) []byte {
	var encoded bytes.Buffer
	encoder := json.NewEncoder(&encoded)
	encoder.SetEscapeHTML(false)
	if !a.streaming {
		encoder.SetIndent(margin, "  ")
	}
	_ = encoder.Encode(value) // The reports hold no type whose encoding can fail.
	return bytes.TrimSpace(encoded.Bytes())
}

// printLongJSON prints an object whose only list, which is empty, stands for the items. It keeps none of them.
func printLongJSON[T any](a *app, object any, items iter.Seq[T]) error {
	encoded := a.encode(object, "")
	list := bytes.LastIndex(encoded, []byte("[]")) + 1
	newLine, margin := "\n  ", "    "
	if a.streaming {
		newLine, margin = "", ""
	}
	out := bufio.NewWriter(a.stdout)
	_, _ = out.Write(encoded[:list]) // Flush has any error.
	comma, end := "", ""
	for item := range items {
		fmt.Fprintf(out, "%s%s%s%s", comma, newLine, margin[len(margin)/2:], a.encode(item, margin))
		comma, end = ",", newLine
	}
	fmt.Fprintf(out, "%s%s\n", end, encoded[list:])
	return out.Flush()
}

func (a *app) warn(warnings []string) {
	for _, warning := range warnings {
		newPage(a.stderr).linef("%s %s", "warning:", warning)
	}
}

// blankIfZero is a number in a table, where 0 means none.
func blankIfZero[N int | uint16 | uint32 | uint64](n N) string {
	if n == 0 {
		return ""
	}
	return fmt.Sprint(n)
}

// timeOr is a time in a table, where the zero one means something else.
func timeOr(t time.Time, none string) string {
	if t.IsZero() {
		return none
	}
	return t.UTC().Format(time.RFC3339)
}

func plural(count int, noun string) string {
	if count == 1 {
		return "1 " + noun
	}
	if stem, ok := strings.CutSuffix(noun, "y"); ok {
		noun = stem + "ie"
	}
	return fmt.Sprintf("%d %ss", count, noun)
}

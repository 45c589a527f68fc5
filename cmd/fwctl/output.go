package main

import (
	"bufio"
	"bytes"
	"encoding/json"
	"fmt"
	"io"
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
	if len(rows) == 0 {
		return
	}
	rows = append([][]string{header}, rows...)
	widths := make([]int, len(header))
	for _, row := range rows {
		for i := range row {
			row[i] = text.Escape(row[i])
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
	for _, row := range rows {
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
	encoder := json.NewEncoder(a.stdout)
	encoder.SetEscapeHTML(false)
	if !a.streaming {
		encoder.SetIndent("", "  ")
	}
	return encoder.Encode(result)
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

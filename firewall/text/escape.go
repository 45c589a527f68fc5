package text

import (
	"strconv"
	"strings"
	"unicode"
)

// Escape writes each control character as Go would in a string, such as \x1b.
func Escape(text string) string {
	if IsASCII(text) {
		return text
	}
	var out strings.Builder
	for _, r := range text {
		if unicode.IsGraphic(r) {
			out.WriteRune(r)
		} else {
			out.WriteString(strings.Trim(strconv.QuoteRuneToASCII(r), "'"))
		}
	}
	return out.String()
}

// IsASCII reports whether text is all printable ASCII, as nearly every cell of a long table is.
func IsASCII(text string) bool {
	for i := range len(text) {
		if text[i] < ' ' || text[i] > '~' {
			return false
		}
	}
	return true
}

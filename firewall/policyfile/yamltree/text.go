package yamltree

import (
	"bytes"
	"encoding/json"
	"regexp"
	"unicode/utf8"
)

// badByte is what the decoder leaves in place of bytes that are not text.
const badByte = string(utf8.RuneError)

const badByteAdvice = "save the file as UTF-8"

var surrogatePair = regexp.MustCompile(`(?i)\\\\|\\ud[89ab][0-9a-f]{2}\\ud[c-f][0-9a-f]{2}`)

// dosEndMark is what "copy a + b" leaves at the end of a file on Windows.
var dosEndMark = []byte("\x1a")

// joinSurrogates makes up for the one piece of JSON that the YAML parser lacks: an emoji as two escapes.
func joinSurrogates(text []byte) []byte {
	if !bytes.Contains(text, []byte(`\u`)) || !json.Valid(text) {
		return text
	}
	return surrogatePair.ReplaceAllFunc(text, func(escape []byte) []byte {
		var character string
		if len(escape) == 2 || json.Unmarshal([]byte(`"`+string(escape)+`"`), &character) != nil {
			return escape
		}
		return []byte(character)
	})
}

// controlCharacter finds the first one that YAML forbids, which the parser reports without a place.
func controlCharacter(file string, text []byte) *Error {
	offset := bytes.IndexFunc(text, func(r rune) bool { return r < ' ' && r != '\t' && r != '\n' && r != '\r' })
	if offset < 0 {
		return nil
	}
	before := text[:offset]
	line := bytes.Count(before, []byte("\n")) + 1
	column := utf8.RuneCount(before[bytes.LastIndexByte(before, '\n')+1:]) + 1
	message := "control characters are not allowed; if the file is not damaged, " + badByteAdvice
	return &Error{file, line, column, "not valid YAML: " + message}
}

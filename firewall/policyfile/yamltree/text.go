package yamltree

import (
	"bytes"
	"encoding/json"
	"regexp"
	"unicode/utf8"

	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"
)

// badByte is what the decoder leaves in place of bytes that are not text.
const badByte = string(utf8.RuneError)

const badByteAdvice = "save the file as UTF-8"

// decode reads UTF-8, or UTF-16 with a byte order mark.
func decode(data []byte) ([]byte, error) {
	text, _, err := transform.Bytes(transform.Chain(unicode.BOMOverride(transform.Nop), unicode.UTF8.NewDecoder()), data)
	return text, err
}

var surrogatePair = regexp.MustCompile(`(?i)\\\\|\\ud[89ab][0-9a-f]{2}\\ud[c-f][0-9a-f]{2}`)

// normalise rewrites what the parser lacks: DOS line ends and end marks, and JSON's surrogate pairs.
func normalise(text []byte) []byte {
	text = bytes.ReplaceAll(text, []byte("\r\n"), []byte("\n"))
	text = bytes.TrimSuffix(text, []byte("\x1a"))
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

package openstack

import (
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"

	"gopkg.in/ini.v1"

	"github.com/ovsfw/ovsfw/firewall/text"
)

// The INI files of OpenStack's services are read with the meanings that oslo.config gives them. An error never
// cites a value, which may be a password.

const (
	defaultSection = "DEFAULT"
	maxFileBytes   = 1 << 20
)

// OsloConfig is the options of some files. The zero value has none.
type OsloConfig struct {
	// files stay apart, because an option's older name in a later file beats its name in an earlier one.
	files []map[option]string
}

type option struct{ section, key string }

// newOption folds the case of a section, except that [default] is not [DEFAULT]. Keys keep their case.
func newOption(section, key string) option {
	if section != defaultSection {
		section = strings.ToLower(section)
	}
	return option{section, key}
}

// LoadOsloConfig reads files, and the *.conf of directories in the order of their names. Later files win.
func LoadOsloConfig(paths ...string) (*OsloConfig, error) {
	config := &OsloConfig{}
	for _, path := range paths {
		names, err := filesAt(path)
		if err != nil {
			return nil, err
		}
		for _, name := range names {
			options, err := readFile(name)
			if err != nil {
				return nil, err
			}
			config.files = append(config.files, options)
		}
	}
	return config, nil
}

// ParseOsloConfig reads the text of one file.
func ParseOsloConfig(text string) (*OsloConfig, error) {
	options, err := parse(text)
	if err != nil {
		return nil, err
	}
	return &OsloConfig{files: []map[option]string{options}}, nil
}

func filesAt(path string) ([]string, error) {
	info, err := os.Stat(path)
	if err != nil || !info.IsDir() {
		return []string{path}, err
	}
	entries, err := os.ReadDir(path)
	var names []string
	for _, entry := range entries {
		if name := entry.Name(); strings.HasSuffix(name, ".conf") && !strings.HasPrefix(name, ".") {
			names = append(names, filepath.Join(path, name))
		}
	}
	return names, err
}

func readFile(name string) (map[option]string, error) {
	file, err := os.Open(name)
	if err != nil {
		return nil, err
	}
	defer file.Close()
	data, err := io.ReadAll(io.LimitReader(file, maxFileBytes+1))
	if err != nil {
		return nil, err
	}
	options, err := parse(string(text.Decode(data)))
	if err != nil {
		return nil, fmt.Errorf("%s: %w", name, err)
	}
	return options, nil
}

// The library takes a value that starts with ` or """ for a quotation that may span lines, and has
// no option against it. To oslo those are plain characters. So valueGuard goes before each value.
const valueGuard = "\x00"

var upToValue = regexp.MustCompile(`(?m)^[^\s#;\[=:][^=:\n]*[=:]`)

var osloDialect = ini.LoadOptions{
	AllowNonUniqueSections:     true,
	AllowPythonMultilineValues: true,
	IgnoreContinuation:         true,
	IgnoreInlineComment:        true,
	PreserveSurroundedQuote:    true,
	ReaderBufferSize:           64 << 10, // The lines of one value must fit.
}

func parse(text string) (map[option]string, error) {
	if len(text) > maxFileBytes {
		return nil, fmt.Errorf("the file is larger than the limit of %d MiB", maxFileBytes>>20)
	}
	guarded := upToValue.ReplaceAllString(text, "${0}"+valueGuard)
	file, err := ini.LoadSources(osloDialect, []byte(guarded))
	if err != nil {
		return nil, withoutCitation(err, guarded)
	}
	options := map[option]string{}
	for _, section := range file.Sections() {
		for key, raw := range section.KeysHash() {
			options[newOption(section.Name(), key)] = cleanValue(raw)
		}
	}
	return options, nil
}

// withoutCitation trades the line that ends the library's error for its number.
func withoutCitation(err error, text string) error {
	const fault = "is neither [SECTION] nor KEY = VALUE"
	_, cited, _ := strings.Cut(err.Error(), ": ")
	cited = strings.TrimSpace(cited)
	index := slices.IndexFunc(strings.Split(text, "\n"), func(line string) bool { return strings.TrimSpace(line) == cited })
	if cited == "" || index < 0 {
		return errors.New("a line " + fault)
	}
	return fmt.Errorf("line %d %s", index+1, fault)
}

// cleanValue drops the quotes around the first line, and the indentation of the others.
func cleanValue(raw string) string {
	lines := strings.Split(strings.TrimSpace(strings.TrimPrefix(raw, valueGuard)), "\n")
	for i := range lines {
		lines[i] = strings.TrimSpace(lines[i])
	}
	first := lines[0]
	if len(first) >= 2 && first[0] == first[len(first)-1] && (first[0] == '"' || first[0] == '\'') {
		lines[0] = first[1 : len(first)-1]
	}
	return strings.Join(lines, "\n")
}

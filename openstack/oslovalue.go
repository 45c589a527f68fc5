package openstack

import (
	"fmt"
	"regexp"
	"slices"
	"strings"
)

// maxSubstitutions ends options that refer to each other in a circle.
const maxSubstitutions = 100

// String returns an option's value, and whether a file sets it. An older name is KEY, in the same
// section, or SECTION.KEY. No section inherits from [DEFAULT].
//
// $KEY and ${SECTION.KEY} become that option's value. One that no file sets stays as written,
// because only the service knows its default.
func (c *OsloConfig) String(section, key string, older ...string) (string, bool) {
	names := []option{newOption(section, key)}
	for _, name := range older {
		names = append(names, qualify(section, name))
	}
	raw, found := c.lookUp(names...)
	budget := maxSubstitutions
	return c.substitute(raw, section, &budget), found
}

// Bool returns false for an option that no file sets. [Config.String] tells whether one does.
func (c *OsloConfig) Bool(section, key string, older ...string) (bool, error) {
	text, found := c.String(section, key, older...)
	if !found {
		return false, nil
	}
	value, ok := parseOsloBool(text)
	if !ok {
		return false, fmt.Errorf("%s under [%s] must be true or false", key, section)
	}
	return value, nil
}

// List returns the items between an option's commas.
func (c *OsloConfig) List(section, key string, older ...string) []string {
	text, _ := c.String(section, key, older...)
	text = strings.TrimRight(strings.TrimSpace(text), ",")
	if text == "" {
		return nil
	}
	items := strings.Split(text, ",")
	for i := range items {
		items[i] = strings.TrimSpace(items[i])
	}
	return items
}

// parseOsloBool knows oslo's words for true and false.
func parseOsloBool(text string) (value, ok bool) {
	switch strings.ToLower(text) {
	case "true", "1", "on", "yes":
		return true, true
	case "false", "0", "off", "no":
		return false, true
	}
	return false, false
}

func qualify(section, name string) option {
	if other, key, found := strings.Cut(name, "."); found {
		return newOption(other, key)
	}
	return newOption(section, name)
}

func (c *OsloConfig) lookUp(names ...option) (string, bool) {
	for _, file := range slices.Backward(c.files) {
		for _, name := range names {
			if raw, found := file[name]; found {
				return raw, true
			}
		}
	}
	return "", false
}

var reference = regexp.MustCompile(`(?i)\$(\$|[_a-z][._a-z0-9]*|\{[_a-z][._a-z0-9]*\})`)

func (c *OsloConfig) substitute(raw, section string, budget *int) string {
	return reference.ReplaceAllStringFunc(strings.ReplaceAll(raw, `\$`, "$$"), func(written string) string {
		if written == "$$" {
			return "$"
		}
		name := strings.Trim(written, "${}")
		for _, candidate := range []option{qualify(section, name), {defaultSection, name}} {
			if value, found := c.lookUp(candidate); found && *budget > 0 {
				*budget--
				return c.substitute(value, candidate.section, budget)
			}
		}
		return written
	})
}

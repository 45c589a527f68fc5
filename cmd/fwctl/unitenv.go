package main

import (
	"cmp"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"

	"github.com/kballard/go-shellquote"
	"gopkg.in/ini.v1"
)

// A command that is typed in a shell, or run by a hook, must mean the same bridge and policy as the service does.
// So it reads the settings that systemd gives the service.

// unitSettings are those of one service.
type unitSettings struct {
	// File is where they come from.
	File      string
	variables map[string]string
}

func settingsDir() string { return cmp.Or(os.Getenv("FWCTL_CONFIG_DIR"), "/etc/ovsfw") }

// mainUnitSettings returns the settings of ovsfw.service.
func mainUnitSettings() (unitSettings, error) {
	return readUnitSettings(filepath.Join(settingsDir(), "ovsfw.env"))
}

// instanceSettings returns the settings of ovsfw@BRIDGE.service. They are empty if the bridge has no files.
func instanceSettings(bridge string) (unitSettings, error) {
	stem := filepath.Join(settingsDir(), "bridges", bridge)
	s, err := readUnitSettings(stem + ".env")
	if _, missing := os.Stat(stem + ".d"); missing == nil && s.variables["FWCTL_ARGS"] == "" {
		s.variables["FWCTL_ARGS"] = shellquote.Join("-f", stem+".d") // The unit's default.
	}
	return s, err
}

// readUnitSettings takes a file that only root may read for an empty one: other users cannot reach the switch anyway.
func readUnitSettings(path string) (unitSettings, error) {
	s := unitSettings{File: path, variables: map[string]string{}}
	file, err := ini.LoadSources(ini.LoadOptions{
		KeyValueDelimiters: "=", IgnoreInlineComment: true, SkipUnrecognizableLines: true, UnescapeValueDoubleQuotes: true,
	}, path)
	switch {
	case errors.Is(err, fs.ErrNotExist), errors.Is(err, fs.ErrPermission):
		return s, nil
	case errors.As(err, new(*fs.PathError)):
		return s, fmt.Errorf("cannot read the service's settings: %w", err)
	case err != nil: // The parser would quote the line, which may hold a password.
		return s, fmt.Errorf("%s: want lines of NAME=VALUE", path)
	}
	s.variables = file.Section("").KeysHash()
	return s, nil
}

// Get returns a variable from this process's environment, or else from the file.
func (s unitSettings) Get(name string) string { return cmp.Or(os.Getenv(name), s.variables[name]) }

// Variable returns a variable from the file alone.
func (s unitSettings) Variable(name string) string { return s.variables[name] }

// Override returns a variable of this process's environment, unless it only repeats the file, as it
// does in a unit's own commands. The service's flags then beat it, as they do in the daemon.
func (s unitSettings) Override(name string) string {
	if value := os.Getenv(name); value != s.variables[name] {
		return value
	}
	return ""
}

// Arguments are those of "fwctl daemon".
func (s unitSettings) Arguments() ([]string, error) {
	arguments, err := shellquote.Split(s.variables["FWCTL_ARGS"])
	if err != nil {
		return nil, fmt.Errorf("%s: FWCTL_ARGS: %w", s.File, err)
	}
	return arguments, nil
}

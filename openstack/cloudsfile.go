package openstack

import (
	"cmp"
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"strings"

	"github.com/ovsfw/ovsfw/firewall/policyfile/yamltree"
)

// Gophercloud's reader of these files is not used, because it differs from the openstack client on
// regions, on keys beside "auth", on variables and on where the files are.

// configDirs are where the client looks, in its order.
func configDirs() []string {
	dirs := []string{"."}
	if dir := os.Getenv("XDG_CONFIG_HOME"); dir != "" {
		dirs = append(dirs, filepath.Join(dir, "openstack"))
	}
	site := cmp.Or(os.Getenv("XDG_CONFIG_DIRS"), "/etc/xdg")
	return append(dirs, expandHome("~/.config/openstack"), filepath.Join(site, "openstack"), "/etc/openstack")
}

func expandHome(path string) string {
	home, err := os.UserHomeDir()
	if rest, found := strings.CutPrefix(path, "~/"); found && err == nil {
		return filepath.Join(home, rest)
	}
	return path
}

// readFirst reads the first file that it may: preferred, or else one with this stem in configDirs.
func readFirst(preferred, stem string) (setting, error) {
	paths := []string{preferred}
	for _, dir := range configDirs() {
		for _, suffix := range []string{".yaml", ".yml", ".json"} {
			paths = append(paths, filepath.Join(dir, stem+suffix))
		}
	}
	for _, path := range paths {
		if _, err := os.Stat(path); err != nil {
			continue
		}
		if document, err := readConfigFile(path); !errors.Is(err, fs.ErrPermission) {
			return document, err
		}
	}
	return setting{}, nil
}

func readConfigFile(path string) (setting, error) {
	file, err := os.Open(path)
	if err != nil {
		return setting{}, err
	}
	defer file.Close()
	data, err := yamltree.ReadAll(file)
	if err != nil {
		return setting{}, err
	}
	return parseConfigFile(path, data)
}

func parseConfigFile(path string, data []byte) (setting, error) {
	documents, fault := new(yamltree.Budget).Parse(path, data)
	switch {
	case fault == nil:
		return setting{path, "the file", yamltree.Resolve(documents[0])}, nil
	case fault.Message == "the file is empty":
		return setting{file: path}, nil
	}
	// The parser's own words can cite a password, such as one that starts with "*".
	fault.Message = "not valid YAML, or too large; put quotes around a value that has punctuation"
	return setting{}, fault
}

package firewall_test

import (
	"bytes"
	"flag"
	"go/token"
	"go/types"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"golang.org/x/exp/apidiff"
	"golang.org/x/tools/go/gcexportdata"
	"golang.org/x/tools/go/packages"
)

const module = "github.com/ovsfw/ovsfw/"

var record = flag.String("record", "", "write today's Go API into this `DIR` of fixtures/release")

func exportedPackages(t *testing.T) map[string]*types.Package {
	config := &packages.Config{Mode: packages.NeedName | packages.NeedTypes, Dir: ".."}
	loaded, err := packages.Load(config, "./ctmark/...", "./firewall/...", "./openstack/...")
	if err != nil || packages.PrintErrors(loaded) > 0 {
		t.Fatalf("cannot load the packages: %v", err)
	}
	exported := map[string]*types.Package{}
	for _, p := range loaded {
		if !strings.Contains(p.PkgPath, "/internal") {
			exported[p.PkgPath] = p.Types
		}
	}
	return exported
}

// recordAPI writes a file for each package, such as firewall.policy.export.
func recordAPI(t *testing.T, dir string) {
	for path, p := range exportedPackages(t) {
		var data bytes.Buffer
		if err := gcexportdata.Write(&data, token.NewFileSet(), p); err != nil {
			t.Fatal(err)
		}
		name := strings.ReplaceAll(strings.TrimPrefix(path, module), "/", ".") + ".export"
		if err := os.WriteFile(filepath.Join(dir, name), data.Bytes(), 0o644); err != nil {
			t.Fatal(err)
		}
	}
}

func readAPI(t *testing.T, file string) *types.Package {
	data, err := os.ReadFile(file)
	if err != nil {
		t.Fatal(err)
	}
	path := module + strings.ReplaceAll(strings.TrimSuffix(filepath.Base(file), ".export"), ".", "/")
	released, err := gcexportdata.Read(bytes.NewReader(data), token.NewFileSet(), map[string]*types.Package{}, path)
	if err != nil {
		t.Fatal(err)
	}
	return released
}

func TestReleasedGoNamesKeepWorking(t *testing.T) {
	if *record != "" {
		recordAPI(t, *record)
	}
	releases, _ := filepath.Glob("../fixtures/release/*/*.export")
	if len(releases) == 0 {
		t.Fatal("there is no release to compare with")
	}
	exported := exportedPackages(t)
	for _, file := range releases {
		released := readAPI(t, file)
		today := exported[released.Path()]
		if today == nil {
			t.Fatalf("%s: the package is gone", file)
		}
		for _, change := range apidiff.Changes(released, today).Changes {
			if !change.Compatible {
				t.Errorf("%s: %s", file, change.Message)
			}
		}
	}
}

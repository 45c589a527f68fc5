package main

// What each release offered and wrote is in fixtures/release. Later builds may add to it, and
// never take away. To add a release, copy the input files of the last one, and give them its new
// keys, run e2e/scripts/record-release.sh, and run these tests with -record DIR.

import (
	"encoding/json"
	"flag"
	"fmt"
	"net/http"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/spf13/pflag"

	"github.com/ovsfw/ovsfw/fixtures/ovstest"
)

var record = flag.String("record", "", "write what this build offers into this `DIR` of fixtures/release")

func forEachRelease(t *testing.T, test func(t *testing.T, dir string)) {
	dirs, _ := filepath.Glob("../../fixtures/release/*")
	if len(dirs) == 0 {
		t.Fatal("there is no release to compare with")
	}
	for _, dir := range dirs {
		t.Run(filepath.Base(dir), func(t *testing.T) { test(t, dir) })
	}
}

func readFixture(t *testing.T, dir, name string) string {
	data, err := os.ReadFile(filepath.Join(dir, name))
	if err != nil {
		t.Fatal(err)
	}
	return string(data)
}

// released returns a fixture, after writing today's text to it if this release is being recorded.
func released(t *testing.T, dir, name, today string) string {
	if *record != "" && filepath.Base(*record) == filepath.Base(dir) {
		if err := os.WriteFile(filepath.Join(dir, name), []byte(today), 0o644); err != nil {
			t.Fatal(err)
		}
	}
	return readFixture(t, dir, name)
}

// keeps wants every line of a fixture among today's.
func keeps(t *testing.T, dir, name string, today []string) {
	t.Helper()
	slices.Sort(today)
	today = slices.Compact(today)
	for line := range strings.Lines(released(t, dir, name, strings.Join(today, "\n")+"\n")) {
		if !slices.Contains(today, strings.TrimSpace(line)) {
			t.Errorf("%s: gone: %s", name, line)
		}
	}
}

func TestReleasedCommandsAndFlagsRemain(t *testing.T) {
	t.Setenv("FWCTL_BRIDGE", "")
	t.Setenv("FWCTL_STATE_DIR", "")
	var today []string
	for commands := (&app{}).rootCommand().Commands(); len(commands) > 0; commands = commands[1:] {
		command := commands[0]
		commands = append(slices.Clip(commands), command.Commands()...)
		name := strings.TrimPrefix(command.CommandPath(), "fwctl ")
		today = append(today, name)
		for _, flags := range []*pflag.FlagSet{command.LocalFlags(), command.InheritedFlags()} {
			flags.VisitAll(func(f *pflag.Flag) {
				if f.Value.Type() == "duration" {
					f.DefValue = f.Value.String()
				}
				today = append(today, fmt.Sprintf("%s --%s %s default=%q", name, f.Name, f.Value.Type(), f.DefValue))
				if f.Shorthand != "" {
					today = append(today, fmt.Sprintf("%s -%s is --%s", name, f.Shorthand, f.Name))
				}
			})
		}
	}
	forEachRelease(t, func(t *testing.T, dir string) { keeps(t, dir, "commands.txt", today) })
}

// jsonKeys lists the path and the type of every value in a stream of JSON.
func jsonKeys(t *testing.T, name, text string) (keys []string) {
	var visit func(path string, value any)
	visit = func(path string, value any) {
		switch value := value.(type) {
		case map[string]any:
			for key, inner := range value {
				visit(path+"."+key, inner)
			}
		case []any:
			keys = append(keys, path+" list")
			for _, inner := range value {
				visit(path+"[]", inner)
			}
		default:
			keys = append(keys, fmt.Sprintf("%s %T", path, value))
		}
	}
	for decoder := json.NewDecoder(strings.NewReader(text)); decoder.More(); {
		var value any
		if err := decoder.Decode(&value); err != nil {
			t.Fatalf("%s: %v\n%s", name, err, text)
		}
		visit(name+" ", value)
	}
	return keys
}

var labelValue = regexp.MustCompile(`="(\\.|[^"])*"`)

// metricNames lists each of ovsfw's metrics with its type, and with the names of its labels.
func metricNames(page string) (names []string) {
	for line := range strings.Lines(labelValue.ReplaceAllString(page, "")) {
		if name, isType := strings.CutPrefix(line, "# TYPE ovsfw_"); isType {
			names = append(names, "ovsfw_"+strings.TrimSpace(name))
		} else if strings.HasPrefix(line, "ovsfw_") {
			names = append(names, strings.Fields(line)[0])
		}
	}
	return names
}

func TestReleasedJSONKeysAndMetricsRemain(t *testing.T) {
	forEachRelease(t, func(t *testing.T, dir string) {
		h, policy := newHost(t), readFixture(t, dir, "policy.yaml")
		full, narrowed := dir+"/policy.yaml", h.write("narrowed.yaml", strings.Replace(policy, "ports: 53", "ports: 54", 1))
		var keys []string
		collect := func(line string) {
			keys = append(keys, jsonKeys(t, strings.Fields(line)[0], h.expect(line+" --output json", 0))...)
		}
		collect("version")
		collect("check -f " + full)
		collect("export -f " + full)
		h.Run("ovs-vsctl del-fail-mode br-int") // For a warning.
		collect("apply -f " + full)
		h.SendUDP("b", 2, 1, 40000, 53)
		h.SendUDP("a", 1, 2, 53, 40000)
		_, status, _ := h.try("status --output json") // A policy that learns is unhealthy without a daemon.
		keys = append(keys, jsonKeys(t, "status", status)...)
		collect("connections")
		collect("counters")
		collect("explain --from b --to a --protocol udp --port 53")
		collect("explain --from b --to a --protocol udp --port 55")
		collect("plan --flows -f " + narrowed)

		shadow := h.start("daemon --shadow --poll-interval 10ms --output json -f " + narrowed)
		ovstest.Until(t, "the shadow differs", func() bool { return shadow.stdout.String() != "" })
		shadow.stop()
		keys = append(keys, jsonKeys(t, "shadow", shadow.stdout.String())...)

		address := ovstest.FreeAddress()
		daemon := h.start("daemon --output json --metrics-address " + address + " -f " + narrowed)
		ovstest.Until(t, "the daemon commits", func() bool { return strings.Contains(daemon.stderr.String(), `"committed"`) })
		h.awaitStatus(0, "daemon:  pid")
		watch := h.start("watch --output json")
		ovstest.Until(t, "a drop is watched", func() bool {
			h.SendUDP("b", 2, 1, 40000, 53)
			return watch.stdout.String() != ""
		})
		watch.stop()
		keys = append(keys, jsonKeys(t, "watch", watch.stdout.String())...)
		collect("sweep --dry-run")
		collect("status")
		for _, route := range []string{"/v1/status", "/v1/policy"} {
			_, reply := ask(h.stateDir+"/br-int.sock", "GET", route, "")
			keys = append(keys, jsonKeys(t, route, reply)...)
		}
		_, page := ask(address, "GET", "/metrics", "")
		keeps(t, dir, "metrics.txt", metricNames(page))
		if status, reply := ask(address, "GET", "/healthz", ""); status != http.StatusOK || reply != "ok\n" {
			t.Errorf("/healthz answers %d %s", status, reply)
		}
		daemon.stop()
		keys = append(keys, jsonKeys(t, "log", daemon.stderr.String())...)
		collect("remove")
		keeps(t, dir, "json-keys.txt", keys)
	})
}

// storedState returns what the daemon or apply has stored, or the release's own copy of it.
func (h *host) storedState(dir, name string) string {
	ovstest.Until(h.t, "the policy is stored", func() bool {
		_, err := os.Stat(h.stateDir + "/br-int.json")
		return err == nil
	})
	return released(h.t, dir, name, readFixture(h.t, h.stateDir, "br-int.json"))
}

// meansTheSame compares the last good policy with the one that the release exported.
func (h *host) meansTheSame(dir, exported string) {
	h.t.Helper()
	today := h.expect("export --last-good --output json", 0)
	if then := released(h.t, dir, exported, today); today != then {
		h.t.Errorf("the policy is no longer that of %s:\n%s", exported, today)
	}
}

// opensWhole puts a release's state in place, and wants a daemon to enforce it without its source.
func (h *host) opensWhole(dir, state, exported string) {
	h.t.Helper()
	h.expect("remove", 0)
	if err := os.WriteFile(h.stateDir+"/br-int.json", []byte(state), 0o600); err != nil {
		h.t.Fatal(err)
	}
	h.meansTheSame(dir, exported)
	h.start("daemon -f " + h.Dir + "/missing.yaml")
	h.awaitStatus(1, "datapath, 0 drifted")
	h.expect("explain --from b --to a --protocol udp --port 53", 0, "allow: udp", "switch: agrees")
}

func TestReleasedPolicyFilesAndStateOpenWhole(t *testing.T) {
	forEachRelease(t, func(t *testing.T, dir string) {
		h := newHost(t)
		h.expect("apply -f "+dir+"/policy.yaml", 0)
		h.meansTheSame(dir, "policy-exported.json")
		h.opensWhole(dir, h.storedState(dir, "policy-state.json"), "policy-exported.json")
	})
}

func TestReleasedDriverMessagesMeanTheSame(t *testing.T) {
	forEachRelease(t, func(t *testing.T, dir string) {
		h := newHost(t)
		socket := h.Dir + "/driver.sock"
		daemon := h.start("daemon --driver-socket " + socket)
		ovstest.Until(t, "the message is enforced", func() bool {
			status, _ := ask(socket, "POST", "/v1/sync", readFixture(t, dir, "driver-request.json"))
			return status == http.StatusNoContent
		})
		h.meansTheSame(dir, "driver-exported.json")
		state := h.storedState(dir, "driver-state.json")
		daemon.stop()
		h.opensWhole(dir, state, "driver-exported.json")
	})
}

package main

import (
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/ovsfw/ovsfw/fixtures/want"
)

func TestMain(m *testing.M) {
	_ = os.Setenv("FWCTL_CONFIG_DIR", "/nonexistent") // This machine may have ovsfw installed.
	m.Run()
}

func TestCommandsFindTheServicesBridgeAndPolicy(t *testing.T) {
	h := newHost(t)
	t.Setenv("FWCTL_CONFIG_DIR", h.Dir)
	h.AddBridge("br0")
	h.AddBridge("br1")
	path := h.write("the policy.yaml", whole)
	h.write("ovsfw.env", "# A comment\nOS_PASSWORD=\"a#b\"\nFWCTL_BRIDGE=\"br0\"\nFWCTL_ARGS=--resync 5s -f '"+path+"' \\\n  --cookie 0x77\n")
	want.NoError(t, os.MkdirAll(h.Dir+"/bridges/br1.d", 0o700))
	h.write("bridges/br1.d/policy.yaml", groups+"ports: []\n")

	h.expect("check", 0, "2 ports", path)
	h.expect("apply", 0, "br0: ")
	want.Contains(t, h.Run("ovs-ofctl dump-flows br0"), "cookie=0x77")
	h.expect("plan", 0, "unchanged")
	h.expect("status -o json", 0, `"br0"`)
	h.expect("check --bridge br1", 0, "0 ports", "br1.d")
	h.expect("apply --bridge br-int", 2, "name one source") // Another bridge must not get the service's policy.
	h.expect("check -f "+example, 0, "4 rules")
	t.Setenv("FWCTL_BRIDGE", "br1")
	h.expect("apply", 0, "br1: ")

	// As in the unit's ExecReload, where the environment is the file's.
	h.write("ovsfw.env", "FWCTL_BRIDGE=br1\nFWCTL_ARGS=-f x --bridge br0\n")
	h.expect("status -o json", 0, `"br0"`)
	h.write("bridges/br1.env", "FWCTL_ARGS=-f x --state-dir "+h.stateDir+"\n")
	t.Setenv("FWCTL_STATE_DIR", "")
	h.expect("status --bridge br1", 0)

	h.write("ovsfw.env", "FWCTL_ARGS=-f 'unfinished\n")
	h.expect("status", 0, "ovsfw.env: FWCTL_ARGS")
}

func TestDoctorSaysThatItHasNotTriedTheServicesSource(t *testing.T) {
	h := newHost(t)
	t.Setenv("FWCTL_CONFIG_DIR", h.Dir)
	for _, flag := range []string{"--os-cloud", "--driver-socket", "--etcd"} {
		h.write("ovsfw.env", "FWCTL_ARGS="+flag+" x\n")
		h.expect("doctor", 0, "the service's source ("+flag+") was not tried")
	}
	want.Equal(t, "it says so with a source", strings.Contains(h.expect("doctor -f "+h.write("p.yaml", whole), 0), "not tried"), false)
}

func TestRestoreAndUninstallLeaveAWorkingBridge(t *testing.T) {
	h := newHost(t)
	h.AddBridge("br-other")
	path := h.write("p.yaml", whole)
	h.expect("apply -f "+path, 0)
	h.expect("apply --bridge br-other -f "+path, 0)
	h.Run("ovs-vsctl set-fail-mode br-int secure -- set-fail-mode br-other secure")
	h.Restart()
	h.expect("status", 1)
	h.expect("restore", 0, "br-int has", "br-other has")
	h.expect("status", 0)

	daemon := h.start("daemon -f " + path)
	h.awaitStatus(0, "daemon:  pid")
	want.Equal(t, "beside a daemon", h.expect("restore --bridge br-int", 0), "")
	h.expect("uninstall --bridge br-int", 1, "locked by fwctl daemon")
	daemon.stop()

	h.Run("ovs-ofctl add-flow br-other priority=9,udp,actions=drop")
	h.expect("uninstall", 0, "br-int is no longer", "br-other is no longer")
	want.Equal(t, "fail modes", strings.Fields(h.Run("ovs-vsctl get Bridge br-int fail_mode -- get Bridge br-other fail_mode")), []string{"[]", "secure"})
	want.Contains(t, h.Run("ovs-ofctl dump-flows br-other"), "udp")
	want.Equal(t, "after that", h.expect("restore", 0), "")
}

func TestUninstallLeavesNeutronsBridgeAlone(t *testing.T) {
	h := newHost(t)
	h.AddFlows("table=23,priority=0,actions=drop\ntable=0,priority=0,actions=resubmit(,60)\ntable=60,priority=3,actions=normal")
	h.expect("apply -f "+h.write("p.yaml", whole), 0)
	flows := h.flows()
	want.Equal(t, "output", h.expect("uninstall", 0), "")
	want.Equal(t, "flows", h.flows(), flows)
}

func TestTheTwoUnitsAreHardenedAlike(t *testing.T) {
	rest := func(name string) string {
		unit, err := os.ReadFile(filepath.Join("../../packaging", name))
		want.NoError(t, err)
		_, after, found := strings.Cut(string(unit), "\nRestart=")
		want.Equal(t, "it restarts", found, true)
		return after
	}
	want.Equal(t, "the instance's unit", rest("ovsfw@.service"), rest("ovsfw.service"))
}

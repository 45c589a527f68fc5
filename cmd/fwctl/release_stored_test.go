package main

import (
	"encoding/json"
	"os"
	"path/filepath"
	"strings"
	"testing"

	etcd "go.etcd.io/etcd/client/v3"

	"github.com/ovsfw/ovsfw/fixtures/ovstest"
	"github.com/ovsfw/ovsfw/fixtures/want"
)

// forEachStoringRelease leaves out the first release, which had no history, no fleet and no export of connections.
func forEachStoringRelease(t *testing.T, test func(t *testing.T, dir string)) {
	for _, stored := range want.Got(filepath.Glob("../../fixtures/release/*/stored"))(t) {
		dir := filepath.Dir(stored)
		t.Run(filepath.Base(dir), func(t *testing.T) { test(t, dir) })
	}
}

func TestAReleasedRollbackHistoryBlocksAndLeasesOpenWhole(t *testing.T) {
	forEachStoringRelease(t, func(t *testing.T, dir string) {
		h := newHost(t)
		h.Plug("stranger", 7)
		want.NoError(t, os.CopyFS(h.stateDir, os.DirFS(dir+"/stored/state")))
		h.expect("restore --bridge br-int", 0)
		h.start("daemon -f " + h.Dir + "/missing.yaml")
		h.awaitStatus(1, "datapath, 0 drifted")

		want.Equal(t, "the policy", h.expect("export --last-good", 0), readFixture(t, dir, "stored/in-force.yaml"))
		want.Equal(t, "the history", h.expect("history -o json", 0), readFixture(t, dir, "stored/history.json"))
		h.expect("block", 0, "203.0.113.7", "2001:db8:bad::/48")
		h.expect("status", 1, "rolled back", "10.0.0.77", "fa:16:3e:00:00:07")
		h.expect("connections --import "+dir+"/stored/connections", 0, "1 connection")
		h.expect("connections a", 0, "10.0.0.2:40000", "10.0.0.1:53")
		h.expect("rollback 2", 0)
		h.expect("export --last-good", 0, "ports: 8009")
	})
}

// loadFleet starts an etcd with the keys that "etcdctl get -w json" has printed, and returns the flag for it.
func loadFleet(t *testing.T, listing string) string {
	var records struct{ KVs []struct{ Key, Value []byte } }
	want.NoError(t, json.Unmarshal([]byte(listing), &records))
	url := ovstest.StartEtcd(t)
	client := want.Got(etcd.NewFromURL(url))(t)
	defer client.Close()
	for _, record := range records.KVs {
		want.Got(client.Put(t.Context(), string(record.Key), string(record.Value)))(t)
	}
	return " --etcd " + url
}

func TestAReleasedFleetOpensWhole(t *testing.T) {
	forEachStoringRelease(t, func(t *testing.T, dir string) {
		h, fleet := newHost(t), loadFleet(t, readFixture(t, dir, "stored/fleet.json"))
		h.expect("fleet status"+fleet, 1, "host hv1 is gone")
		want.Equal(t, "the policy", h.expect("export"+fleet, 0), readFixture(t, dir, "stored/fleet-current.yaml"))

		h.start("daemon --host-id hv1" + fleet)
		h.awaitStatus(0, "10.0.0.77")
		h.expect("block 203.0.113.9"+fleet, 0)
		h.await("block", 0, "203.0.113.9")
		for _, list := range []string{"block", "block" + fleet} {
			want.Equal(t, "the lifted block is back", strings.Contains(h.expect(list, 0, "203.0.113.7"), "203.0.113.8"), false)
		}
		h.expect("fleet rollback --wait"+fleet, 0)
		want.Equal(t, "the policy before", h.expect("export"+fleet, 0), readFixture(t, dir, "stored/fleet-earlier.yaml"))
	})
}

func TestReleasedJSONOfOrdersAndFleetsRemains(t *testing.T) {
	forEachStoringRelease(t, func(t *testing.T, dir string) {
		h, policy := newHost(t), readFixture(t, dir, "policy.yaml")
		full, edited := dir+"/policy.yaml", h.write("edited.yaml", strings.Replace(policy, "ports: 8008", "ports: 8009", 1))
		fleet, log := " --etcd "+ovstest.StartEtcd(t), h.Dir+"/packets.log"
		var keys []string
		collect := func(name, arguments string) {
			keys = append(keys, jsonKeys(t, name, h.expect(name+" "+arguments+" --output json", 0))...)
		}
		collect("diff", full+" "+edited)
		collect("doctor", "-f "+full)
		collect("apply", "-f "+full)
		collect("restore", "")

		daemon := h.start("daemon --log-file " + log + " -f " + edited)
		h.await("reload", 0, "")
		collect("reload", "")
		collect("block", "203.0.113.7 --for 1h")
		collect("block", "")
		collect("unblock", "203.0.113.7")
		collect("history", "")
		collect("rollback", "")
		collect("connections", "--import "+dir+"/stored/connections")
		collect("status", "")
		ovstest.Until(t, "a drop is logged", func() bool {
			h.SendUDP("b", 2, 1, 40000, 99)
			return readFixture(t, log, "") != ""
		})
		daemon.stop()
		keys = append(keys, jsonKeys(t, "packet log", readFixture(t, log, ""))...)
		collect("suggest", "a -f "+full+" --log-file "+log)

		daemon = h.start("daemon --host-id hv1" + fleet)
		h.await("fleet status"+fleet, 1, "hv1")
		collect("fleet push", "-f "+full+" --wait"+fleet)
		collect("fleet push", "-f "+edited+" --wait"+fleet)
		collect("fleet rollback", "--wait"+fleet)
		collect("block", "203.0.113.7"+fleet)
		h.await("fleet status -o json"+fleet, 0, "blocks_serial")
		collect("fleet status", fleet)
		daemon.stop()
		collect("fleet forget", "hv1"+fleet)
		collect("uninstall", "")
		keeps(t, dir, "json-keys-of-orders.txt", keys)
	})
}

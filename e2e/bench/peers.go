package main

import (
	"bytes"
	"context"
	"encoding/json"
	"io"
	"net"
	"net/http"
	"time"

	"github.com/ovsfw/ovsfw/e2e/lab"
	"github.com/ovsfw/ovsfw/firewall/policy"
	"github.com/ovsfw/ovsfw/firewall/policyfile"
	"github.com/ovsfw/ovsfw/firewall/report"
	"github.com/ovsfw/ovsfw/fixtures/policytest"
)

// startDriverDaemon returns the daemon, and a call that encodes a policy as Neutron's agent has
// it. What that returns hands it over, and waits for the commit.
func startDriverDaemon(s *lab.Switch) (*lab.Process, func(*policy.Policy) func()) {
	socket := s.Dir + "/driver.sock"
	daemon := s.Start(*fwctl, "daemon", "--driver-socket", socket)
	client := http.Client{Transport: &http.Transport{
		DialContext: func(context.Context, string, string) (net.Conn, error) { return net.Dial("unix", socket) },
	}}
	return daemon, func(p *policy.Policy) func() {
		body, err := json.Marshal(lab.NewAgentData(p).DriverRequest())
		lab.Must(s.T, err)
		return func() {
			reply, err := client.Post("http://fwctl/v1/sync", "application/json", bytes.NewReader(body))
			lab.Must(s.T, err)
			defer reply.Body.Close()
			if text, _ := io.ReadAll(reply.Body); reply.StatusCode != http.StatusNoContent {
				s.T.Fatalf("the daemon says: %s", text)
			}
		}
	}
}

func socketPeer(s *lab.Switch, w *policytest.Workload) peer {
	_, prepare := startDriverDaemon(s)
	return func(change) time.Duration { return timed(prepare(w.Policy())) }
}

// filePeer times a rename of the whole file until the daemon logs the commit.
func filePeer(s *lab.Switch, w *policytest.Workload) peer {
	daemon := s.Start(*fwctl, "daemon", "-f", writePolicy(s, &policy.Policy{}))
	return func(c change) time.Duration {
		data, err := policyfile.Marshal(w.Policy())
		lab.Must(s.T, err)
		want := daemon.Commits() + 1
		if c.operation == addMember && !w.HasRemotes() {
			s.WriteFile("policy.yaml", string(data))
			return 0 // No flow changes, so nothing is logged.
		}
		return timed(func() {
			s.WriteFile("policy.yaml", string(data))
			for start := time.Now(); daemon.Commits() < want; time.Sleep(200 * time.Microsecond) {
				if time.Since(start) > time.Minute {
					s.T.Fatalf("no commit:\n%s", &daemon.Stderr)
				}
			}
		})
	}
}

// floorPeer times ovs-ofctl on the bundle that ovsfw would send.
func floorPeer(s *lab.Switch, w *policytest.Workload) peer {
	return func(change) time.Duration {
		var plan report.Plan
		path := writePolicy(s, w.Policy())
		lab.Must(s.T, json.Unmarshal([]byte(s.Run("%s plan --flows -o json -f %s", *fwctl, path)), &plan))
		bundle := s.WriteFile("bundle", plan.Bundle)
		defer s.Run("%s apply -f %s", *fwctl, path) // This records the zones.
		time.Sleep(100 * time.Millisecond)
		return timed(func() { s.Run("ovs-ofctl --no-names -OOpenFlow14 --bundle add-flows br-int %s", bundle) })
	}
}

func stockPeer(flags ...string) func(*lab.Switch, *policytest.Workload) peer {
	return func(s *lab.Switch, w *policytest.Workload) peer {
		driver := s.StockDriver(flags...)
		return func(c change) time.Duration {
			heard := lab.Heard{ChangedMembers: c.member.SecurityGroups}
			switch c.operation {
			case cold:
				return driver.Restart(w.Policy())
			case addRule:
				heard.ChangedRules = []string{c.group}
			case addPort:
				heard.NewPorts = []string{c.member.Name}
			}
			return driver.Update(w.Policy(), heard)
		}
	}
}

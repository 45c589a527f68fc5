package lab

import (
	"bufio"
	"encoding/json"
	"fmt"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"time"

	"github.com/ovsfw/ovsfw/firewall/policy"
)

// Python is Debian's interpreter, which has Neutron, whatever comes first in PATH.
const Python = "/usr/bin/python3"

// Source returns the path of a file in the project, which must hold the working directory.
func Source(t T, path string) string {
	t.Helper()
	dir, err := os.Getwd()
	for ; err == nil && dir != "/"; dir = filepath.Dir(dir) {
		if _, err := os.Stat(filepath.Join(dir, "go.mod")); err == nil {
			return filepath.Join(dir, path)
		}
	}
	t.Fatalf("run this inside the project's checkout")
	return ""
}

// NeutronRelease returns the major version of the installed Neutron, such as 21 for Zed.
func (n *Namespace) NeutronRelease() (major int) {
	n.T.Helper()
	version := n.Feed("from importlib import metadata; print(metadata.version('neutron'))", Python, "-")
	_, err := fmt.Sscanf(version, "%d.", &major)
	Must(n.T, err)
	return major
}

// StockDriver is Neutron's own firewall driver, at work on br-int.
type StockDriver struct {
	on       *Switch
	process  *Process
	requests io.WriteCloser
	replies  *bufio.Reader
}

// Heard is what the agent has been told besides the policy.
type Heard struct{ NewPorts, ChangedRules, ChangedMembers []string }

// StockDriver starts scripts/stock_driver.py.
func (s *Switch) StockDriver(flags ...string) *StockDriver {
	s.T.Helper()
	d := &StockDriver{on: s}
	d.process = s.StartWith(func(c *exec.Cmd) {
		c.Stdout, c.Env = nil, append(c.Env, "TMPDIR="+s.Dir)
		replies, err := c.StdoutPipe()
		Must(s.T, err)
		d.requests, err = c.StdinPipe()
		Must(s.T, err)
		d.replies = bufio.NewReader(replies)
	}, append([]string{Python, "-B", Source(s.T, "e2e/scripts/stock_driver.py")}, flags...)...)
	return d
}

// Restart gives a new driver the policy, on a bridge that has only the agent's basic flows.
func (d *StockDriver) Restart(p *policy.Policy) time.Duration {
	d.on.T.Helper()
	d.on.Run("ovs-ofctl del-flows br-int")
	d.on.AddFlows("table=0,priority=0,actions=resubmit(,60)\ntable=60,priority=3,actions=NORMAL")
	var heard Heard
	for _, port := range p.Ports {
		heard.NewPorts = append(heard.NewPorts, port.Name)
	}
	return d.send(p, heard, true)
}

// Update hands the running driver a changed policy, and returns how long it took.
func (d *StockDriver) Update(p *policy.Policy, heard Heard) time.Duration {
	d.on.T.Helper()
	return d.send(p, heard, false)
}

func (d *StockDriver) send(p *policy.Policy, heard Heard, restart bool) time.Duration {
	d.on.T.Helper()
	ethertypes := []string{}
	for _, ethertype := range p.PermittedEthertypes {
		ethertypes = append(ethertypes, fmt.Sprintf("0x%04x", ethertype))
	}
	list := func(names []string) []string { return append([]string{}, names...) }
	err := json.NewEncoder(d.requests).Encode(map[string]any{
		"info": NewAgentData(p), "restart": restart, "ethertypes": ethertypes,
		"new": list(heard.NewPorts), "rules": list(heard.ChangedRules), "members": list(heard.ChangedMembers),
	})
	var seconds float64
	if err == nil {
		_, err = fmt.Fscanln(d.replies, &seconds)
	}
	if err != nil {
		d.on.T.Fatalf("Neutron's driver failed: %v\n%s", err, &d.process.Stderr)
	}
	d.on.Settle()
	return time.Duration(seconds * float64(time.Second))
}

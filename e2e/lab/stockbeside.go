package lab

import "github.com/ovsfw/ovsfw/firewall/policy"

// StartWith gives a new driver the policy and only the named ports, and leaves the bridge's flows as
// they are. The agent too gives it the ports in several steps.
func (d *StockDriver) StartWith(p *policy.Policy, ports ...string) {
	d.on.T.Helper()
	d.send(p, Heard{NewPorts: ports}, true)
}

// Command fleet shows three hosts that follow one policy, with etcd and without it. It takes the path
// of fwctl, and must run as root.
package main

import (
	"fmt"
	"os"
	"strings"

	"github.com/ovsfw/ovsfw/e2e/lab"
	"github.com/ovsfw/ovsfw/firewall/policy"
)

const policyFile = `version: 1
security_groups:
  - {name: web, rules: [{direction: egress}]}
  - {name: db, rules: [{direction: ingress, protocol: udp, ports: [%s], remote_group: web}]}
ports:
  - {name: web1, mac_address: "fa:16:3e:00:00:01", fixed_ips: [10.0.0.1], security_groups: [web]}
  - {name: web2, mac_address: "fa:16:3e:00:00:02", fixed_ips: [10.0.0.2], security_groups: [web]}
  - {name: db, mac_address: "fa:16:3e:00:00:03", fixed_ips: [10.0.0.3], security_groups: [db]}
`

type demo struct {
	*lab.Fleet
	fwctl string
}

func main() {
	lab.Main(func(t *lab.Program) {
		if len(os.Args) != 2 {
			t.Fatalf("usage: fleet FWCTL")
		}
		fmt.Println("1. Three members of etcd, and three hosts, each with a private switch, a daemon and a VM.")
		d := demo{lab.NewFleet(t), os.Args[1]}
		var vms []*lab.VM
		for n, name := range []string{"web1", "web2", "db"} {
			h := d.AddHost()
			vms = append(vms, h.Plug(name, byte(n+1), "tag=5"))
			h.Start(d.fwctl, "daemon", "--etcd", d.URLs(), "--host-id", h.Name)
		}
		web1, web2, db := vms[0], vms[1], vms[2]
		d.awaitStatus("3 hosts")
		d.push("5432")
		d.show("fleet status")
		d.try(web1, db, 5432, true)
		d.try(web1, db, 6379, false)
		allowed, denied := web1.Stream(db, udp(web1, db, 5432)), web1.Stream(db, udp(web1, db, 23))

		fmt.Println("\n2. A rule opens another port, on a canary first. From here on, web1 sends without a pause.")
		d.push("5432, 6379", "--canary hv3 --canary-time 1s")
		d.try(web1, db, 6379, true)

		fmt.Println("\n3. A block reaches every host.")
		d.show("block 10.0.0.2 --for 1h")
		lab.Until(t, "hv3 has the block", func() bool { return strings.Contains(d.Hosts[2].Run("%s block", d.fwctl), "10.0.0.2") })
		d.try(web2, db, 5432, false)

		fmt.Println("\n4. All of etcd dies. The hosts go on filtering, and say that they are out of touch.")
		d.StopEtcd()
		lab.Until(t, "hv3 notices", func() bool {
			stdout, _, _ := d.Hosts[2].Try("", d.fwctl, "status")
			return strings.Contains(stdout, "out of touch")
		})
		d.try(web1, db, 6379, true)
		d.try(web2, db, 5432, false)

		fmt.Println("\n5. etcd is back, and the fleet goes back to the first policy.")
		d.StartEtcd()
		d.awaitStatus("\nhealthy: 3 hosts")
		d.show("fleet rollback --wait")
		d.try(web1, db, 6379, false)

		sent, arrived := allowed.Stop()
		refused, leaked := denied.Stop()
		fmt.Printf("\nAll the while: %d allowed packets sent, %d lost; %d denied packets sent, %d leaked\n", sent, sent-arrived, refused, leaked)
		if sent != arrived || leaked > 0 {
			t.Fatalf("the demo went wrong: expected no loss and no leak")
		}
	})
}

func udp(from, to *lab.VM, port uint16) lab.Packet {
	return lab.Between(from.Address, to.Address, policy.UDP, 40000, port)
}

func (d demo) show(words string) {
	fmt.Println("   $ fwctl", strings.ReplaceAll(words, d.Hosts[0].Dir+"/", ""))
	for line := range strings.Lines(d.Run("%s %s --etcd %s", d.fwctl, words, d.URLs())) {
		fmt.Print("   ", line)
	}
}

func (d demo) push(ports string, flags ...string) {
	path := d.Hosts[0].WriteFile("policy.yaml", fmt.Sprintf(policyFile, ports))
	d.show(strings.Join(append([]string{"fleet push --wait -f", path}, flags...), " "))
}

func (d demo) awaitStatus(words string) {
	lab.Until(d.T, "the fleet's status has "+words, func() bool {
		stdout, _, _ := d.Try("", d.fwctl, "fleet", "status", "--etcd", d.URLs())
		return strings.Contains("\n"+stdout, words)
	})
}

func (d demo) try(from, to *lab.VM, port uint16, expected bool) {
	token := from.Send(udp(from, to, port))
	if expected {
		to.Await(token)
	}
	lab.Drain()
	passed, verdict := to.Copies(token) > 0, "dropped"
	if passed {
		verdict = "passes"
	}
	fmt.Printf("   %s to %s, port %d: %s\n", from.Name, to.Name, port, verdict)
	if passed != expected {
		d.T.Fatalf("the demo went wrong: expected the opposite")
	}
}

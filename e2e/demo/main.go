// Command demo shows the poisoned tunnel, its rescue, and edits that lose nothing. It takes the
// path of fwctl, and must run as root.
package main

import (
	"fmt"
	"os"
	"time"

	"github.com/ovsfw/ovsfw/e2e/lab"
)

const edits = 200

func main() {
	lab.Main(func(t *lab.Program) {
		if len(os.Args) != 2 {
			t.Fatalf("usage: demo FWCTL")
		}
		fwctl, tunnel := os.Args[1], lab.NewTunnel(lab.NewSwitch(t))
		during := func(work func()) lab.Tally {
			traffic := tunnel.Start()
			work()
			tally := traffic.Stop()
			fmt.Printf("   %d packets sent, %d lost (%d to the VM, %d from it); %d denied packets sent, %d leaked\n",
				tally.Sent, tally.LostIn+tally.LostOut, tally.LostIn, tally.LostOut, tally.Denied, tally.Leaked)
			return tally
		}
		expect := func(what string, holds bool) {
			if !holds {
				t.Fatalf("the demo went wrong: expected %s", what)
			}
		}
		aSecond := func() { time.Sleep(time.Second) }

		fmt.Println("1. A private switch with Neutron-style flows carries IP-in-IP both ways.")
		flows := tunnel.NeutronStyle(tunnel.Node.Name, tunnel.Node.Address, 49)
		expect("a working tunnel", during(aSecond).LostOut == 0)

		fmt.Println("\n2. The port's flows are deleted and added again, unchanged.")
		during(flows.DeleteThenAdd)
		fmt.Println("   The flows are back, but a packet in the gap has poisoned the tunnel:")
		for _, entry := range tunnel.Conntrack("mark=1") {
			fmt.Print("   ", entry)
		}
		tally := during(aSecond)
		expect("a poisoned tunnel", tally.LostOut > tally.Sent/10)

		fmt.Println("\n3. $ fwctl sweep")
		fmt.Print(tunnel.Feed("", fwctl, "sweep"))
		expect("a revived tunnel", during(aSecond).LostOut == 0)

		fmt.Printf("\n4. ovsfw takes over and makes %d edits, which include swapping a group of 200 members.\n", edits)
		tally = during(func() {
			for n := range edits + 1 {
				tunnel.Feed("", fwctl, "apply", "-f", tunnel.Policy(n))
			}
		})
		marked := len(tunnel.Conntrack("mark=1"))
		fmt.Printf("   %d connections marked invalid\n", marked)
		expect("no loss, leak or mark", tally.LostIn+tally.LostOut+tally.Leaked+marked == 0)
	})
}

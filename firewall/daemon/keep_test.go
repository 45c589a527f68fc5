package daemon

import (
	"context"
	"fmt"
	"testing"
	"time"

	"github.com/ovsfw/ovsfw/firewall/policy"
	"github.com/ovsfw/ovsfw/firewall/state"
	"github.com/ovsfw/ovsfw/fixtures/policytest"
	"github.com/ovsfw/ovsfw/fixtures/want"
)

func TestALeaseOutlastsItsLineInFixedIPs(t *testing.T) {
	running(t, func(h *host) {
		p := learning()
		p.Ports[0].FixedIPs = append(p.Ports[0].FixedIPs, client.IP)
		want.NoError(t, h.enforce(p))
		h.lease(9, 5)
		want.NoError(t, h.enforce(learning()))
		h.pass(time.Second)
		h.expect(learning(client.IP), "")
	})
}

func TestAHostThatLeavesItsFleetKeepsItsAddresses(t *testing.T) {
	running(t, func(h *host) {
		shared := record(learning())
		shared.Source = state.Fleet
		shared.Policy.Learned = []policy.Learned{{MAC: client.MAC, Address: client.IP, By: "dhcp", Until: time.Now().Add(time.Hour)}}
		want.NoError(t, h.daemon.enforceRecord(h.t.Context(), shared))
		h.pass(time.Second)
		h.stop()

		ctx, cancel := context.WithCancel(h.t.Context())
		defer cancel()
		h.daemon = want.Got(New(ctx, h.config))(t)
		h.daemon.offerRecord(record(learning())) // Before the first round.
		go h.daemon.Run(ctx)                     //nolint:errcheck // It ends with the context.
		h.pass(20 * time.Second)
		h.expect(learning(client.IP), "")
	})
}

func TestAMistypedMACIsNamedInTheRefusal(t *testing.T) {
	running(t, func(h *host) {
		want.NoError(t, h.enforce(policytest.TwoVMs(53)))
		h.pass(time.Second)
		mistyped := policytest.TwoVMs(53)
		mistyped.Ports[0].Interface = ""
		mistyped.Ports[0].MAC[5] = 0x10
		want.Contains(t, fmt.Sprint(h.enforce(mistyped)), `leaves out the VM that port "a" named until now (interface a, MAC fa:16:3e:00:00:01)`)
	})
}

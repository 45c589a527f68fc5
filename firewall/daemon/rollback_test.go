package daemon

import (
	"fmt"
	"net/netip"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/ovsfw/ovsfw/firewall/overlay"
	"github.com/ovsfw/ovsfw/firewall/policy"
	"github.com/ovsfw/ovsfw/firewall/state"
	"github.com/ovsfw/ovsfw/fixtures/policytest"
	"github.com/ovsfw/ovsfw/fixtures/want"
)

// listing returns a policy that allows a port, has a rule that expires, and drops a list with one entry.
func listing(port int, entry byte, expires time.Time) *policy.Policy {
	p := policytest.TwoVMs(port)
	p.AddressGroups = []policy.AddressGroup{{Name: "bad", File: "/lists/bad", Listed: policy.List{policy.HostPrefix(netip.AddrFrom4([4]byte{192, 0, 2, entry}))}}}
	p.SecurityGroups[0].Rules = append(p.SecurityGroups[0].Rules,
		policy.Rule{Direction: policy.Ingress, Family: policy.IPv4, Action: policy.Drop, RemoteAddressGroup: "bad"},
		policy.Rule{Direction: policy.Egress, Family: policy.IPv6, Expires: expires})
	return p
}

// inForce is the port and the entry of [listing] that the daemon enforces.
func (h *host) inForce() string {
	p := h.daemon.InForce().Policy
	return fmt.Sprint(p.SecurityGroups[0].Rules[0].Ports[0], " ", p.AddressGroups[0].Listed[0].Addr())
}

func (h *host) historyLength() int {
	return len(want.Got(h.config.Place.Store().History().List())(h.t))
}

func TestARollbackOutlastsAllThatLeavesTheSourcesMeaningAlone(t *testing.T) {
	running(t, func(h *host) {
		expires := time.Now().Add(time.Minute).UTC()
		want.NoError(t, h.enforce(listing(60, 1, expires)))
		want.NoError(t, h.enforce(listing(61, 1, expires)))
		want.NoError(t, h.enforce(listing(61, 2, expires)))
		want.NoError(t, h.order(overlay.Order{Rollback: new(0)}))
		want.Equal(t, "after the rollback", h.inForce(), "60 192.0.2.2")

		for entry := range byte(25) {
			want.NoError(t, h.enforce(listing(61, entry, expires)))
		}
		want.Equal(t, "after refreshes of the list", h.inForce(), "60 192.0.2.24")
		want.Equal(t, "policies in the history", h.historyLength(), 3)

		h.pass(time.Hour)
		h.start()
		edited := listing(61, 7, expires)
		for i, edit := range []func(p *policy.Policy){
			func(p *policy.Policy) { p.Notices = []string{"f:9:1: the rule expired"} },
			func(p *policy.Policy) { p.SecurityGroups[0].Rules = p.SecurityGroups[0].Rules[:2] },
			func(p *policy.Policy) { p.AddressGroups[0].File = "/moved/bad" },
			func(p *policy.Policy) { p.Ports[0].Description, p.LogDrops = "new", true },
			func(p *policy.Policy) { p.Ports[1].Name = "renamed" },
		} {
			edited = want.Got(state.Decode(record(edited).Encode()))(t).Policy
			edit(edited)
			want.NoError(t, h.enforce(edited))
			want.Equal(t, fmt.Sprint("after edit ", i), h.inForce(), "60 192.0.2.7")
		}
		want.Equal(t, "ends in the log", h.logged("the rollback has ended"), 0)
		want.NoError(t, h.enforce(listing(62, 7, expires)))
		want.Equal(t, "after a real change", h.inForce(), "62 192.0.2.7")
		want.Equal(t, "ends in the log", h.logged("the rollback has ended"), 1)
	})
}

func TestARollbackGetsTheLastContentOfAListThatWasDropped(t *testing.T) {
	running(t, func(h *host) {
		for _, p := range []*policy.Policy{listing(60, 1, time.Time{}), listing(60, 2, time.Time{}), policytest.TwoVMs(61)} {
			want.NoError(t, h.enforce(p))
		}
		want.NoError(t, h.order(overlay.Order{Rollback: new(0)}))
		want.Equal(t, "after the rollback", h.inForce(), "60 192.0.2.2")
	})
}

func TestARollbackUnderADigestOfAnEarlierReleaseStillHolds(t *testing.T) {
	running(t, func(h *host) {
		want.NoError(t, h.enforce(listing(60, 1, time.Time{})))
		want.NoError(t, h.enforce(listing(61, 1, time.Time{})))
		want.NoError(t, h.order(overlay.Order{Rollback: new(0)}))
		stored := *h.daemon.InForce()
		h.stop()
		const older = "544a81d6a964b474"
		entry := want.Got(filepath.Glob(h.config.Place.StateDir + "/*.history/3-*"))(t)[0]
		want.NoError(t, os.Rename(entry, strings.Replace(entry, stored.RolledBackFrom, older, 1)))
		stored.RolledBackFrom = older
		want.NoError(t, h.config.Place.Store().Keep(&stored))

		h.start()
		for entry := range byte(2) {
			want.NoError(t, h.enforce(listing(61, entry, time.Time{})))
		}
		want.Equal(t, "after the upgrade", h.inForce(), "60 192.0.2.1")
		want.Equal(t, "policies in the history", h.historyLength(), 3)
	})
}

func TestAStaleListIsAProblem(t *testing.T) {
	running(t, func(h *host) {
		p := listing(60, 1, time.Time{})
		p.AddressGroups[0].Stale = "/lists/bad: no such file"
		want.NoError(t, h.enforce(p))
		h.expectProblem(`the list of address group "bad" keeps its last good content: /lists/bad: no such file`)
		h.pass(2 * time.Minute)
		counts := h.daemon.Status().Daemon
		want.Equal(t, "lines and failures", fmt.Sprint(h.logged("a list failed"), counts.Failures), "1 1")
		want.Equal(t, "the last error", []string{counts.LastError}, h.daemon.Status().Problems)
		want.NoError(t, h.enforce(listing(60, 1, time.Time{})))
		want.Equal(t, "lines of recovery", h.logged("recovered"), 1)
	})
}

func TestReloadFailsForAStaleList(t *testing.T) {
	bubble(t, func(h *host) {
		requests := make(chan os.Signal, 1)
		h.config.Choices.Source, h.config.Reload = state.File, requests
		h.start()
		p := listing(60, 1, time.Time{})
		p.AddressGroups[0].Stale = "/lists/bad: no such file"
		go func() {
			<-requests
			h.daemon.offerRecord(record(p))
		}()
		want.Fails(t, h.daemon.Reload(h.t.Context()), "no such file\nall else is enforced")
		want.Equal(t, "in force", h.inForce(), "60 192.0.2.1")
	})
}

package firewall_test

import (
	"os"
	"testing"
	"testing/synctest"
	"time"

	"github.com/ovsfw/ovsfw/firewall"
	"github.com/ovsfw/ovsfw/fixtures/policytest"
	"github.com/ovsfw/ovsfw/fixtures/want"
)

func TestRestoreBringsBackNeitherATrialNorWhatHasExpired(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		h, good := newHost(t), policytest.TwoVMs(53, 54)
		good.SecurityGroups[0].Rules[1].Expires = time.Now().Add(time.Second)
		h.apply(good)
		_, _, err := firewall.Apply(t.Context(), h.connect(), h.place, record(policytest.TwoVMs(55)), time.Hour)
		want.NoError(t, err)
		time.Sleep(time.Minute)
		h.Restart()
		want.NoError(t, firewall.RestoreAfterStart(t.Context(), h.connect(), h.place))
		want.Equal(t, "enforced, and stored", []any{h.enforces(policytest.TwoVMs(53)), h.stored()}, []any{true, uint16(53)})
	})
}

func TestATrialNeedsAPolicyToGoBackTo(t *testing.T) {
	h := newHost(t)
	h.apply(policytest.TwoVMs(53))
	want.NoError(t, os.WriteFile(h.place.StateDir+"/br-int.json", []byte("damaged"), 0o600))
	_, _, err := firewall.Apply(t.Context(), h.connect(), h.place, record(policytest.TwoVMs(54)), time.Minute)
	want.Fails(t, err, "none to go back to")
	want.Equal(t, "the old flows stand", h.enforces(policytest.TwoVMs(53)), true)
}

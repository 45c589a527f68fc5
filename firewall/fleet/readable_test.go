package fleet

import (
	"reflect"
	"slices"
	"testing"

	"github.com/ovsfw/ovsfw/firewall/policy"
	"github.com/ovsfw/ovsfw/fixtures/policytest"
	"github.com/ovsfw/ovsfw/fixtures/want"
)

func TestAPolicyIsRefusedOnlyForAFieldThatItUsesAndALiveHostLacks(t *testing.T) {
	host := func(id string, live bool, reads []string) *Host {
		return &Host{ID: id, Live: live, reported: true, Report: Report{Reads: reads}}
	}
	hosts := []*Host{host("new", true, newerFields), host("old", true, nil), host("gone", false, nil)}
	p := policytest.TwoVMs(53)
	want.NoError(t, refuseUnreadable(hosts, p))

	p.Ports[1].Kept = true
	want.Fails(t, refuseUnreadable(hosts, p), `these hosts cannot read a policy with the field "ports.kept": old; upgrade fwctl there first`)
	want.NoError(t, refuseUnreadable(hosts[:1], p))
}

func TestTheCommonFieldsAreAllStillRead(t *testing.T) {
	all := fieldsOfType(reflect.TypeFor[policy.Policy](), "")
	want.Equal(t, "fields", len(all), len(commonFields)+len(newerFields))
	want.Equal(t, "a newer field is known as one", slices.Contains(newerFields, "opens_unknown_ports"), true)
}

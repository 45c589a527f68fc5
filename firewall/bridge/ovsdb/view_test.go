package ovsdb

import (
	"errors"
	"fmt"
	"testing"

	"github.com/ovsfw/ovsfw/firewall/socket"
	"github.com/ovsfw/ovsfw/fixtures/want"
)

func TestAViewHasOneBridgeWithItsInterfaces(t *testing.T) {
	rows := &tables{
		bridges: map[string]*bridgeRow{
			"1": {Name: "br-int", DatapathType: "netdev", FailMode: new("secure"), Ports: []string{"b", "a", "gone"}},
			"2": {Name: "br-ex", ExternalIDs: map[string]string{"k": "v"}},
		},
		ports: map[string]*portRow{"a": {Interfaces: []string{"a"}, Tag: new(5)}, "b": {Interfaces: []string{"b"}, Trunks: []int{7, 6}}},
		interfaces: map[string]*interfaceRow{
			"a": {Name: "tap1", OFPort: new(3), ExternalIDs: map[string]string{"iface-id": "id"}}, "b": {Name: "uplink", OFPort: new(-1)},
		},
		roots: map[string]*rootRow{"r": {OtherConfig: map[string]string{restoreWaitKey: "true"}}},
	}
	v := want.Got(rows.view("br-int", Version{3, 1}))(t)
	want.Equal(t, "the bridge", fmt.Sprint(v.Userspace, v.Secure, v.RestoreWait, v.HasController, v.Neighbours, v.PortIDs()), "true true true false map[br-ex:map[k:v]] [id]")
	var interfaces []string
	for _, i := range v.Interfaces {
		interfaces = append(interfaces, fmt.Sprint(i.Name, " ", i.OFPort, " ", i.VLANMode, " ", i.Tag, i.Trunks))
	}
	want.Equal(t, "its interfaces", interfaces, []string{"tap1 3 access 5 []", "uplink 0 trunk 0 [6 7]"})
	_, err := rows.view("br0", Version{})
	want.Equal(t, "a missing bridge is absent", errors.Is(err, socket.ErrAbsent), true)
}

func TestVersionsCompareAsNumbers(t *testing.T) {
	want.Equal(t, "2.9, 2.17 and 3.0 before 2.10",
		[]bool{ParseVersion("2.9.5").Before(2, 10), ParseVersion("2.17.8").Before(2, 10), ParseVersion("3.0.0").Before(2, 10)}, []bool{true, false, false})
}

func TestOnlyMendedReleasesAreTrustedToRevalidate(t *testing.T) {
	for text, isMended := range map[string]bool{"": false, "2.17.7": false, "2.17.8": true, "3.1": false, "3.1.0": false, "3.1.3": true, "3.3.0": true, "4.0.90": true} {
		want.Equal(t, text, ParseVersion(text).RevalidatesInUserspace(), isMended)
	}
}

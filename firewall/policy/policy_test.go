package policy

import (
	"encoding/json"
	"net/netip"
	"reflect"
	"slices"
	"testing"
)

var (
	ip     = netip.MustParseAddr
	prefix = netip.MustParsePrefix
)

func mac(last byte) MAC { return MAC{0xfa, 0x16, 0x3e, 0, 0, last} }

// withRules returns a valid policy in which port "vm" is in group "web", which has the rules.
func withRules(rules ...Rule) *Policy {
	return &Policy{
		SecurityGroups: []SecurityGroup{
			{Name: "web", Rules: rules},
			{Name: "db-id", Alias: "db", Members: []Address{{Prefix: prefix("10.0.1.0/24")}}},
		},
		AddressGroups: []AddressGroup{{Name: "office", Addresses: []netip.Prefix{prefix("192.0.2.0/24")}}},
		Ports: []Port{{
			Name:           "vm",
			MAC:            mac(1),
			FixedIPs:       []netip.Addr{ip("10.0.0.1"), ip("fd00::1")},
			AddressPairs:   []Address{{Prefix: prefix("10.0.9.0/24")}},
			SecurityGroups: []string{"web"},
		}},
	}
}

func ingress(family Family, protocol uint8, ports ...PortRange) Rule {
	return Rule{Direction: Ingress, Family: family, Protocol: Exactly(protocol), Ports: ports}
}

func TestAPortOwnsItsAddressesPairsAndLinkLocalAddress(t *testing.T) {
	port := withRules().Ports[0]
	for address, want := range map[string]bool{
		"10.0.0.1": true, "fd00::1": true, "10.0.9.77": true, "fe80::f816:3eff:fe00:1": true,
		"10.0.0.2": false, "fe80::1": false, "::ffff:10.0.0.1": false,
	} {
		if got := port.Owns(ip(address)); got != want {
			t.Errorf("Owns(%s) = %v", address, got)
		}
	}
	if !slices.Contains(port.Addresses(), Address{prefix("10.0.9.0/24"), port.MAC}) {
		t.Errorf("a pair without a MAC does not get the port's: %v", port.Addresses())
	}
}

func TestJSONKeepsZeroApartFromUnset(t *testing.T) {
	echoReply := ingress(IPv4, ICMP)
	echoReply.ICMPType = Exactly(0)
	want := withRules(echoReply, Rule{Direction: Egress, Family: Both})
	data, err := json.Marshal(want)
	if err != nil {
		t.Fatal(err)
	}
	got := new(Policy)
	if err := json.Unmarshal(data, got); err != nil || !reflect.DeepEqual(got, want) {
		t.Errorf("%s reads back as %+v, %v", data, got, err)
	}
}

func TestParseMAC(t *testing.T) {
	for _, text := range []string{"fa:16:3e:00:00:01", "FA-16-3E-00-00-01", "fa16.3e00.0001", "fa163e000001"} {
		if got, err := ParseMAC(text); err != nil || got != mac(1) {
			t.Errorf("%q gives %v, %v", text, got, err)
		}
	}
	for _, text := range []string{"", "fa:16:3e:00:00", "fa:16:3e:00:00:00:00:01", "vnet0"} {
		if got, err := ParseMAC(text); err == nil {
			t.Errorf("%q gives %v", text, got)
		}
	}
}

func TestParsePrefix(t *testing.T) {
	for text, want := range map[string]string{"10.1.2.3/8": "10.0.0.0/8", "10.1.2.3/32": "10.1.2.3", "FD00::1": "fd00::1"} {
		if got, err := ParsePrefix(text); err != nil || FormatPrefix(got) != want {
			t.Errorf("%q gives %v, %v", text, got, err)
		}
	}
	for _, text := range []string{"", "10.0.0.0/33", "010.0.0.1", "fe80::1%eth0", "fe80::1%eth0/64"} {
		if got, err := ParsePrefix(text); err == nil {
			t.Errorf("%q gives %v", text, got)
		}
	}
}

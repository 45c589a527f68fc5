package policyfile

import (
	"fmt"
	"strings"
	"testing"

	"github.com/ovsfw/ovsfw/fixtures/want"
)

func besideAddresses(tcpPort int, addresses string) []file {
	return []file{
		{name: "groups.yaml", data: []byte(groupsFile(tcpPort))},
		{name: "sets.yaml", data: []byte("version: 1\naddress_groups: [{name: s, addresses: [" + addresses + "]}]\n")},
	}
}

func TestOnlyTheFileThatChangedIsParsedAgain(t *testing.T) {
	known := newMemory(nil)
	first := want.Got(parse(besideAddresses(1, "192.0.2.1"), known))(t).policy
	second := want.Got(parse(besideAddresses(2, "192.0.2.1"), known))(t).policy
	want.Equal(t, "the edited rule", summary(second), "2 ")
	want.Equal(t, "the addresses are the first reading's", &second.AddressGroups[0].Addresses[0] == &first.AddressGroups[0].Addresses[0], true)
	third := want.Got(parse(besideAddresses(2, "192.0.2.2"), known))(t).policy
	want.Equal(t, "the edited addresses", fmt.Sprint(third.AddressGroups[0].Addresses), "[192.0.2.2/32]")
}

func TestAFileThatHasNotChangedKeepsItsFaultsAndWarnings(t *testing.T) {
	for _, addresses := range []string{"192.0.2.1, 192.0.2.300", "192.0.2.1/2"} {
		known := newMemory(nil)
		var remarks [2]string
		for i := range remarks {
			result, err := parse(besideAddresses(i+1, addresses), known)
			if remarks[i] = fmt.Sprint(err); err == nil {
				remarks[i] = fmt.Sprint(result.policy.Notices)
			}
		}
		want.Equal(t, "the file is named in "+remarks[0], strings.Contains(remarks[0], "sets.yaml:2"), true)
		want.Equal(t, "the second reading", remarks[1], remarks[0])
	}
}

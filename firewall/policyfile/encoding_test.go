package policyfile

import (
	"reflect"
	"strings"
	"testing"

	"golang.org/x/text/encoding/charmap"
	"golang.org/x/text/encoding/unicode"

	"github.com/ovsfw/ovsfw/firewall/policy"
	"github.com/ovsfw/ovsfw/firewall/policy/diff"
)

const office = "version: 1\nports:\n  - {name: p, mac_address: 020000000001, external_ids: {vm-name: \"büro\"}}\n"

func TestABadByteInACommentChangesNothing(t *testing.T) {
	utf16, err := unicode.UTF16(unicode.LittleEndian, unicode.UseBOM).NewEncoder().String(office)
	if err != nil {
		t.Fatal(err)
	}
	for _, text := range []string{office + "# \xe4\n", "\ufeff# \xe4\n" + office, office + "# \xc3", utf16} {
		if got := mustParse(t, text).Ports[0].ExternalIDs["vm-name"]; got != "büro" {
			t.Errorf("%q gives %q", text, got)
		}
	}
}

func TestABadByteInAValueIsAnError(t *testing.T) {
	_, err := Parse("f", []byte(strings.Replace(office, "ü", "\xfc", 1)))
	for _, words := range []string{"f:3:66: ", "not UTF-8", "save the file as UTF-8", "fwctl export --last-good"} {
		expectError(t, err, words)
	}
}

func TestAStoredPolicyWithWindows1252NamesIsExportedAsItIs(t *testing.T) {
	for b := 0x80; b <= 0xff; b++ {
		name := "b" + string(charmap.Windows1252.DecodeByte(byte(b))) + "ro"
		stored := &policy.Policy{Ports: []policy.Port{{
			Name: name, MAC: policy.MAC{2}, Interface: name, ExternalIDs: map[string]string{name: name},
		}}}
		for _, marshal := range []func(*policy.Policy) ([]byte, error){Marshal, MarshalJSON} {
			data, err := marshal(stored)
			if err != nil {
				t.Fatal(err)
			}
			got := mustParse(t, string(data))
			if len(diff.Changes(stored, got, diff.ForPlan)) > 0 || !reflect.DeepEqual(got.Ports[0].ExternalIDs, stored.Ports[0].ExternalIDs) {
				t.Errorf("%q reads back as %+v", name, got.Ports[0])
			}
		}
	}
}

func TestANilPolicyIsNotWritten(t *testing.T) {
	for _, marshal := range []func(*policy.Policy) ([]byte, error){Marshal, MarshalJSON} {
		_, err := marshal(nil)
		expectError(t, err, "no policy")
	}
}

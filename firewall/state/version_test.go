package state

import (
	"bytes"
	"encoding"
	"fmt"
	"os"
	"reflect"
	"slices"
	"strings"
	"testing"

	"github.com/ovsfw/ovsfw/firewall/policy"
	"github.com/ovsfw/ovsfw/fixtures/want"
)

// version1Fields are those that the first release reads. Never add to them.
var version1Fields = map[string]string{
	"Record":        "Accepted Source CloseNewPorts Cookie FirstZone LastZone Policy",
	"Policy":        "Settings SecurityGroups AddressGroups Ports Notices",
	"Settings":      "PermittedEthertypes ConntrackLimit PassFloods",
	"SecurityGroup": "Name Alias Description Stateless Members Rules",
	"AddressGroup":  "Name Alias Description Addresses",
	"Address":       "Prefix MAC",
	"PortRange":     "First Last",
	"Octet":         "Value Set",
	"Port": "Name Alias Description Interface ExternalIDs MAC FixedIPs AddressPairs SecurityGroups ConntrackLimit " +
		"Unfiltered Closed Migrating",
	"Rule": "ID Description Direction Family Protocol Ports SourcePorts ICMPType ICMPCode RemotePrefix RemoteGroup RemoteAddressGroup",
}

// version3Fields are those that the second release would skip.
var version3Fields = []string{"OpensUnknownPorts", "Kept", "Owner", "Culprit", "Outdated"}

// setEach gives each field under v a value in turn, and visits it while it is the only one that has one.
func setEach(t *testing.T, v reflect.Value, path string, isNew bool, visit func(path string, isNew bool)) {
	defer v.SetZero()
	if text, ok := v.Addr().Interface().(encoding.TextUnmarshaler); ok {
		samples := []string{"10.0.0.1", "10.0.0.0/8", "02:00:00:00:00:01", "2030-01-01T00:00:00Z"}
		if !slices.ContainsFunc(samples, func(sample string) bool { return text.UnmarshalText([]byte(sample)) == nil }) {
			t.Fatalf("%s: no sample suits a %s", path, v.Type())
		}
		visit(path, isNew)
		return
	}
	switch v.Kind() {
	case reflect.Struct:
		known := strings.Fields(version1Fields[v.Type().Name()])
		for i := range v.NumField() {
			if field := v.Type().Field(i); field.IsExported() && field.Tag.Get("json") != "-" {
				setEach(t, v.Field(i), path+"."+field.Name, isNew || !slices.Contains(known, field.Name), visit)
			}
		}
		return
	case reflect.Pointer:
		v.Set(reflect.New(v.Type().Elem()))
		if v.Type() != reflect.TypeFor[*Record]() { // A record inside a record would never end.
			setEach(t, v.Elem(), path, isNew, visit)
		}
	case reflect.Slice:
		v.Set(reflect.MakeSlice(v.Type(), 1, 1))
		setEach(t, v.Index(0), path, isNew, visit)
	case reflect.Map:
		v.Set(reflect.MakeMap(v.Type()))
		v.SetMapIndex(reflect.Zero(v.Type().Key()), reflect.Zero(v.Type().Elem()))
	case reflect.String:
		v.SetString("x")
	case reflect.Bool:
		v.SetBool(true)
	default:
		v.Set(reflect.ValueOf(1).Convert(v.Type()))
	}
	visit(path, isNew)
}

func TestEveryNewerFieldAndNoOtherMakesANewerVersion(t *testing.T) {
	var record Record
	seen := map[bool]int{}
	setEach(t, reflect.ValueOf(&record).Elem(), "Record", false, func(path string, isNew bool) {
		seen[isNew]++
		version := map[bool]int{false: 1, true: 2}[isNew]
		if slices.Contains(version3Fields, path[strings.LastIndex(path, ".")+1:]) {
			version = 3
		}
		want.Equal(t, fmt.Sprint("version ", version, " for ", path), bytes.HasPrefix(record.Encode(), fmt.Appendf(nil, `{"version":%d,`, version)), true)
	})
	if seen[true] < 30 || seen[false] < 30 {
		t.Errorf("too few fields were tried: %v", seen)
	}
	want.Equal(t, "the version of a fleet's record", (&Record{Source: Fleet}).version(), 2)
}

func TestVersion1MigratesAndComesBack(t *testing.T) {
	record := want.Got(Decode(version1(t)))(t)
	rule := &record.Policy.SecurityGroups[0].Rules[0]
	rule.Action = policy.Drop
	want.Equal(t, "the record, read back", want.Got(Decode(record.Encode()))(t), record)
	rule.Action = policy.Allow
	want.Equal(t, "without the new key", string(record.Encode()), string(version1(t)))
}

func TestVersion2OpensWhole(t *testing.T) {
	data := want.Got(os.ReadFile("../../fixtures/state/version-2.json"))(t)
	want.Equal(t, "the record", string(want.Got(Decode(data))(t).Encode()), string(data))
}

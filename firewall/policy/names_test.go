package policy

import (
	"testing"
	"time"

	"github.com/ovsfw/ovsfw/fixtures/want"
)

func TestAPortIsFoundByAnyOfItsNames(t *testing.T) {
	p := &Policy{Ports: []Port{
		{Name: "id-1", Alias: "web", Interface: "tap1", ExternalIDs: map[string]string{"iface-id": "uuid"}, MAC: MAC{2, 0, 0, 0, 0, 0xab}},
		{Name: "id-2", Alias: "twin", Interface: "id-1"},
		{Name: "id-3", Alias: "twin"},
	}}
	for _, name := range []string{"id-1", "web", "tap1", "uuid", "02:00:00:00:00:ab", "02-00-00-00-00-AB"} {
		want.Equal(t, name, want.Got(p.FindPort(name))(t).Name, "id-1")
	}
	for name, fault := range map[string]string{"twin": `several ports are called "twin"; say one of ["id-2" "id-3"]`, "": "no port", "00:00:00:00:00:00": "no port"} {
		_, err := p.FindPort(name)
		want.Fails(t, err, fault)
	}
}

func TestTimesAreReadAsDatePrintsThem(t *testing.T) {
	for _, text := range []string{
		"2030-01-31T17:00:00Z", "2030-01-31T18:00:00+01:00", "2030-01-31T18:00:00+0100", "2030-01-31T18:00+01:00",
		"2030-01-31 18:00:00+01", "2030-01-31 18:00:00 +0100", "2030-01-31 17:00:00 UTC", "2030-01-31t17:00:00,000z",
	} {
		want.Equal(t, text, want.Got(ParseTime(text))(t), time.Date(2030, 1, 31, 17, 0, 0, 0, time.UTC))
	}
	for _, text := range []string{"2030-01-31", "2030-01-31T18:00:00", "2030-01-31 18:00:00 CST"} {
		_, err := ParseTime(text)
		want.Fails(t, err, "with its zone")
	}
}

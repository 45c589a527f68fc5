package migrate

import (
	"net/netip"
	"strings"
	"testing"
	"unicode/utf16"

	"github.com/ovsfw/ovsfw/ctmark"
	"github.com/ovsfw/ovsfw/firewall/pipeline"
	"github.com/ovsfw/ovsfw/firewall/policy"
	"github.com/ovsfw/ovsfw/fixtures/want"
)

// version1 must stay readable: the two hosts of a migration may run different releases.
const version1 = `{"format":"ovsfw-connections","version":1,"port":"web1","mac_address":"52:54:00:00:00:01"}
{"protocol":6,"source":"10.0.0.1","destination":"10.0.0.2","source_port":5060,"destination_port":5060,"seconds":300,"unsure":true}
{"protocol":58,"source":"fd00::1","destination":"fd00::2","icmp_id":7,"icmp_type":128}
{"count":2,"crc32":2947209211}
`

var entries = []ctmark.Entry{
	{Mark: pipeline.UnsureMark, Seconds: 300, Tuple: ctmark.Tuple{
		Protocol: policy.TCP, Source: netip.MustParseAddr("10.0.0.1"), Destination: netip.MustParseAddr("10.0.0.2"), SourcePort: 5060, DestinationPort: 5060,
	}},
	{Tuple: ctmark.Tuple{Protocol: policy.ICMPv6, Source: netip.MustParseAddr("fd00::1"), Destination: netip.MustParseAddr("fd00::2"), ICMPID: 7, ICMPType: 128}},
}

func TestWritingLeavesOutWhatCannotGoOn(t *testing.T) {
	var text strings.Builder
	w := NewWriter(&text, Header{Port: "web1", MAC: policy.MAC{0x52, 0x54, 0, 0, 0, 1}})
	ended, association := entries[0], entries[0]
	ended.Ended, association.Protocol = true, policy.SCTP
	helped := entries[0]
	helped.Mark = 1 << 3
	for _, entry := range append([]ctmark.Entry{ended, association, helped}, entries...) {
		w.Add(entry)
	}
	want.Equal(t, "the count", want.Got(w.Close())(t), 2)
	want.Equal(t, "the file", text.String(), version1)
}

func TestAFileIsReadHoweverItWasSaved(t *testing.T) {
	var wide []byte
	for _, unit := range utf16.Encode([]rune("\ufeff" + version1)) {
		wide = append(wide, byte(unit), byte(unit>>8))
	}
	for _, text := range []string{version1, "\ufeff" + version1, strings.ReplaceAll(version1, "\n", " \r\n\r\n"), strings.TrimSpace(version1), string(wide)} {
		want.Equal(t, "the entries", want.Got(ReadFile(strings.NewReader(text)))(t).Entries, entries)
	}
}

func TestADamagedOrForeignFileIsRefusedWithItsLine(t *testing.T) {
	lines := strings.SplitAfter(version1, "\n")
	edited := func(from, to string) string { return strings.Replace(version1, from, to, 1) }
	for words, text := range map[string]string{
		"line 1: the file is empty":                    "",
		"line 1: this is not a file":                   "tcp 6 431999 ESTABLISHED src=10.0.0.1",
		"line 1: it is longer than 64 KiB":             strings.Repeat("x", 1<<20),
		"line 1: the file has format version 2":        edited(`"version":1`, `"version":2`),
		"learned address of another port":              edited(`"port"`, `"learned":[{"mac":"52:54:00:00:00:02","address":"10.0.0.9"}],"port"`),
		"line 2: the file is damaged":                  version1[:120],
		"line 2: the file is damaged: a connection":    edited("10.0.0.2", "fd00::2"),
		"line 3: the file is damaged: no such":         edited(":128", ":129"),
		"line 3: the file is cut short":                lines[0] + lines[1] + lines[2],
		"line 3: the file is damaged: it has 1":        lines[0] + lines[1] + lines[3],
		"line 4: the file is damaged: wrong checksum":  edited("5060", "5061"),
		"line 5: the file goes on after its last line": version1 + version1,
	} {
		_, err := ReadFile(strings.NewReader(text))
		want.Fails(t, err, words)
	}
}

func FuzzRead(f *testing.F) {
	f.Add(version1)
	f.Fuzz(func(t *testing.T, text string) {
		file, err := ReadFile(strings.NewReader(text))
		if err != nil {
			return
		}
		var again strings.Builder
		w := NewWriter(&again, file.Header)
		for _, entry := range file.Entries {
			w.Add(entry)
		}
		want.Got(w.Close())(t)
		want.Equal(t, "the entries, written and read again", want.Got(ReadFile(strings.NewReader(again.String())))(t).Entries, file.Entries)
	})
}

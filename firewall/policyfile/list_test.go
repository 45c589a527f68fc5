package policyfile

import (
	"context"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/ovsfw/ovsfw/firewall/policy"
	"github.com/ovsfw/ovsfw/fixtures/want"
)

func TestListsAreReadAsTheyArePublished(t *testing.T) {
	for text, prefixes := range map[string]string{
		"; a list\r\n; Expires: soon\r\n1.10.16.0/20 ; SBL256894\r\n\r\n2001:db8::/32 ; x":                "[1.10.16.0/20 2001:db8::/32]",
		"\ufeff192.0.2.1\t\t# 2030-01-01, host\n  192.0.2.9/24\r192.0.2.2":                                "[192.0.2.1/32 192.0.2.0/24 192.0.2.2/32]",
		"# caf\xe9\n192.0.2.1 - 192.0.2.4\n::1-::1":                                                       "[192.0.2.1/32 192.0.2.2/31 192.0.2.4/32 ::1/128]",
		`{"cidr":"1.10.16.0/20","sblid":"SBL;1#"}` + "\n" + `{"type":"metadata","records":1}`:             "[1.10.16.0/20]",
		"# IP\tnumber of lists\n192.0.2.1\t9\n198.51.100.0\t3\n":                                          "[192.0.2.1/32 198.51.100.0/32]",
		"001.010.016.000\t001.010.016.255\t24\t9\n":                                                       "[1.10.16.0/24]",
		"Start\tEnd\tNetmask\tAttacks\n192.0.2.0\t192.0.2.255\t24\t342\tSOME-AS, Inc.\tUS\ta@b.example\n": "[192.0.2.0/24]",
		"::ffff:203.0.113.9\n::ffff:10.0.0.0/104\n::ffff:0:0/96\n::ffff:1.0.0.1-::ffff:1.0.0.1":           "[203.0.113.9/32 10.0.0.0/8 ::ffff:0.0.0.0/96 1.0.0.1/32]",
		"\xff\xfe:\x00:\x001\x00\r\x00\n\x00":                                                             "[::1/128]",
	} {
		got := parseList("l", []byte(text))
		want.Equal(t, text, fmt.Sprint(got.prefixes, got.faults), prefixes+" []")
	}
}

func TestABadListGivesNoAddresses(t *testing.T) {
	for text, fault := range map[string]string{
		"":                                  "l:1:1: the list has no address",
		"# rate limited\n":                  "l:1:1: the list has no address",
		"\n<!DOCTYPE html>\n192.0.2.1":      "l:2:1: this is a web page",
		"192.0.2.1\n  192.0.2":              `l:2:3: "192.0.2" is not an IP address`,
		"192.0.2.1\n198.51.100.0/2":         "l:2:1: 198.51.100.0/2 means all of",
		"192.0.2.9-192.0.2.1":               "or a range such as",
		"192.0.2.1 192.0.2.2":               "is not one address, prefix or range",
		"192.0.2.0 24":                      "for the network, write 192.0.2.0/24",
		`{"error":"rate limited"}`:          `not a line of JSON with a "cidr"`,
		strings.Repeat("::1-ffff::\n", 4e3): "limit of 500000",
	} {
		got := parseList("l", []byte(text))
		want.Equal(t, "prefixes", got.prefixes, nil)
		want.Contains(t, fmt.Sprint(got.faults), fault)
	}
	want.Equal(t, "the faults of a file that is no list", len(parseList("l", []byte(strings.Repeat("x\n", 99))).faults), maxListFaults)
}

func FuzzList(f *testing.F) {
	f.Add([]byte("\ufeff; x\r\n1.0.0.0/8 # y\n::1-::9\n"))
	f.Fuzz(func(t *testing.T, data []byte) {
		got := parseList("l", data)
		want.Equal(t, "either addresses or faults", len(got.prefixes) > 0, len(got.faults) == 0)
		want.NoError(t, (&policy.Policy{AddressGroups: []policy.AddressGroup{{Name: "g", Listed: got.prefixes}}}).Validate())
	})
}

// A listSink takes the addresses of each policy that is offered, and each failure.
type listSink struct {
	offers   chan policy.AddressGroup
	failures chan error
}

func (s listSink) Offer(p *policy.Policy) { s.offers <- p.AddressGroups[0] }

func (s listSink) Report(err error) {
	if err != nil {
		s.failures <- err
	}
}

func TestAListIsFollowedAndParsedOnlyWhenItChanges(t *testing.T) {
	dir, sink := t.TempDir(), listSink{make(chan policy.AddressGroup, 100), make(chan error, 100)}
	must(t, os.Mkdir(filepath.Join(dir, "lists"), 0o700))
	replace := func(name, text string) {
		must(t, os.WriteFile(filepath.Join(dir, ".new"), []byte(text), 0o600))
		must(t, os.Rename(filepath.Join(dir, ".new"), filepath.Join(dir, name)))
	}
	describe := func(description string) {
		replace("p.yaml", "version: 1\nports: []\naddress_groups: [{name: g, file: lists/l.txt, description: "+description+"}]")
	}
	// await skips what a slow machine may show in between.
	await := func(words string) (group policy.AddressGroup) {
		for got := ""; !strings.Contains(got, words); {
			select {
			case group = <-sink.offers:
				got = fmt.Sprint(group.Description, group.Listed, group.Stale)
			case err := <-sink.failures:
				got = err.Error()
			case <-time.After(time.Minute):
				t.Fatalf("waited for %q, and last got %q", words, got)
			}
		}
		return group
	}
	describe("one")
	ctx, stop := context.WithCancel(t.Context())
	defer stop()
	go Follow(ctx, nil, filepath.Join(dir, "p.yaml"), nil, sink)
	await("no such file")
	replace("lists/l.txt", "192.0.2.1")
	first := await("one[192.0.2.1/32]")
	describe("two")
	want.Equal(t, "the same slice after an edit of the policy", &await("two[").Listed[0] == &first.Listed[0], true)
	replace("lists/l.txt", "<html>")
	await("two[192.0.2.1/32]" + filepath.Join(dir, "lists/l.txt") + ":1:1: this is a web page")
	describe("three")
	want.Contains(t, await("three[192.0.2.1/32]").Stale, "web page")
	describe("two")
	await("two[")
	replace("lists/l.txt", "192.0.2.1 # again")
	want.Equal(t, "the same slice for the same addresses", &await("two[").Listed[0] == &first.Listed[0], true)
	replace("lists/l.txt", "192.0.2.2")
	await("two[192.0.2.2/32]")
}

func TestAListThatIsBeingWrittenIsNotRead(t *testing.T) {
	dir := t.TempDir()
	f := want.Got(os.Create(filepath.Join(dir, "l.txt")))(t)
	defer f.Close()
	want.Got(f.WriteString("192.0.2.1\n"))(t)
	_, err := Parse(filepath.Join(dir, "f"), []byte("version: 1\naddress_groups: [{name: g, file: l.txt}]"))
	want.Fails(t, err, "still writing")
}

func TestOpeningUnknownPortsIsHeldAsUnfilteringIs(t *testing.T) {
	following(t, func(_ *testing.T, d *directory) {
		d.replace("groups.yaml", groupsFile(2)+"unknown_ports: closed")
		d.wait(5 * time.Second)
		d.replace("groups.yaml", groupsFile(3))
		d.wait(holdTime / 2)
		d.expectOffers("1 a b", "2 a b")
		d.wait(holdTime)
		d.expectOffers("1 a b", "2 a b", "3 a b")
	})
}

func TestAListOverTheLimitIsNotCutShort(t *testing.T) {
	d := newDirectory(t)
	d.replace("drop.txt", "192.0.2.1\n"+strings.Repeat("#\n", 8<<20)+"192.0.2.2\n")
	d.replace("lists.yaml", "version: 1\naddress_groups: [{name: bad, file: drop.txt}]\n")
	_, err := Load(d.path)
	want.Fails(t, err, "16 MiB")
}

func TestAListThatFailsKeepsWhatThePolicyInForceHas(t *testing.T) {
	d := newDirectory(t)
	d.replace("drop.txt", "192.0.2.1")
	d.replace("all.yaml", "version: 1\naddress_groups: [{name: bad, file: drop.txt}]\nports: []")
	inForce := want.Got(Load(d.file("all.yaml")))(t)
	for fault, spoil := range map[string]func(){"no address": func() { d.replace("drop.txt", "") }, "no such file": func() { _ = os.Remove(d.file("drop.txt")) }} {
		spoil()
		_, err := Load(d.file("all.yaml"))
		want.Fails(t, err, fault)
		group := want.Got(LoadAfter(func() *policy.Policy { return inForce }, d.file("all.yaml")))(t).AddressGroups[0]
		want.Equal(t, "the list", group.Listed, inForce.AddressGroups[0].Listed)
		want.Contains(t, group.Stale, fault)
	}
}

func TestAListThatDeniesAVMsOwnNetworkGetsAWarning(t *testing.T) {
	d := newDirectory(t)
	d.replace("level1.txt", "5.6.7.0/24\n10.0.0.0/8")
	for _, c := range []struct{ action, except, port, warning string }{
		{"drop", "1.1.1.1", "fixed_ips: 10.1.2.3", `f:2:36: a rule denies the list "bad", which has 10.0.0.0/8, where port "vm" is; to spare`},
		{"reject", "1.1.1.1", "learn: dhcp", `the private network 10.0.0.0/8, where "vm" may learn its address`},
		{"drop", "10.1.2.0/24", "fixed_ips: 10.1.2.3", ""},
		{"drop", "10.1.2.0/24", "learn: dhcp", ""},
		{"drop", "1.1.1.1", "fixed_ips: 192.0.2.1", ""},
		{"allow", "1.1.1.1", "fixed_ips: 10.1.2.3", ""},
	} {
		p := want.Got(Parse(d.file("f"), fmt.Appendf(nil, "version: 1\naddress_groups: [{name: bad, file: level1.txt, except: %s}]\n"+
			"security_groups: [{name: g, rules: [{direction: ingress, action: %s, remote_address_group: bad}]}]\n"+
			"ports: [{name: vm, mac_address: 020000000001, security_groups: g, %s}]", c.except, c.action, c.port)))(t)
		want.Equal(t, fmt.Sprint("warns of ", c), len(p.Notices) > 0, c.warning != "")
		want.Contains(t, fmt.Sprint(p.Notices), c.warning)
	}
}

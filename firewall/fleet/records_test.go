package fleet

import (
	"bytes"
	"compress/gzip"
	"fmt"
	"net/netip"
	"strings"
	"testing"
	"time"

	"go.etcd.io/etcd/api/v3/mvccpb"

	"github.com/ovsfw/ovsfw/firewall/policy"
	"github.com/ovsfw/ovsfw/fixtures/policytest"
	"github.com/ovsfw/ovsfw/fixtures/want"
)

func version(n int) Version { return Version{Digest: fmt.Sprintf("%064d", n), Chunks: 1} }

func TestRollbacksGoBackOneRealChangeEach(t *testing.T) {
	var m manifest
	for n := range 10 {
		m = m.with(version(n)).with(version(n))
	}
	m.Canary = &Canary{version(99), []string{"a"}}
	versionFor := func(host string) Version {
		v, _ := m.versionFor(host, noon)
		return v
	}
	want.Equal(t, "versions", []Version{versionFor("a"), versionFor("ab")}, []Version{version(99), version(9)})
	for n := 9; n >= 9-keptVersions; n-- {
		m, _ = m.rolledBack()
		want.Equal(t, "after a rollback", versionFor("a"), version(n))
	}
	_, exists := m.rolledBack()
	want.Equal(t, "there is one more", exists, false)
}

func TestSerialsRiseWhateverTheClockSays(t *testing.T) {
	serial := nextSerial(0, noon)
	want.Equal(t, "with a slow clock", nextSerial(serial, noon.Add(-time.Hour)), serial+1)
	want.Equal(t, "in an emptied cluster", nextSerial(0, noon.Add(time.Second)), serial+1000)
}

func TestAPolicyTravelsWithItsListsAndWithoutThePushersAffairs(t *testing.T) {
	p := policytest.TwoVMs(53)
	p.AddressGroups = []policy.AddressGroup{{Name: "l", File: "/home/me/list", FileAsWritten: "list", Listed: []netip.Prefix{policy.HostPrefix(ip4)}}}
	p.Notices, p.Tests = []string{"a slip"}, []policy.Test{{From: "a", To: "b"}}
	v, packed, err := pack(p.WithListsAsWritten())
	want.NoError(t, err)
	want.Equal(t, "the caller's path", p.AddressGroups[0].File, "/home/me/list")
	p.AddressGroups[0].File, p.AddressGroups[0].FileAsWritten, p.Notices = "list", "", nil
	want.Equal(t, "policy", want.Got(unpack(v, packed))(t), p)
	_, err = unpack(v, packed[1:])
	want.Fails(t, err, "damaged or incomplete")
}

func zipped(text string) (Version, []byte) {
	var packed bytes.Buffer
	writer := gzip.NewWriter(&packed)
	_, _ = writer.Write([]byte(text))
	_ = writer.Close()
	return Version{Digest: digestOf(packed.Bytes()), Chunks: 1}, packed.Bytes()
}

func TestWhatALaterReleaseAddsIsRefused(t *testing.T) {
	for _, text := range []string{`{"geofence":1}`, `{"security_groups":[{"name":"a","rules":[{"unless":"x"}]}]}`} {
		_, err := unpack(zipped(text))
		want.Fails(t, err, "newer format")
	}
	_, err := decodeManifest([]byte(`{"format":3,"serial":"of another type"}`))
	want.Fails(t, err, "has format 3")
	_, err = decodeBlocks([]byte(`{"format":1,"except":[]}`))
	want.Fails(t, err, "newer format")
}

func FuzzRecords(f *testing.F) {
	f.Add(encode(manifest{Format: format, Serial: 1, Current: version(1), Canary: &Canary{Version: version(2)}}))
	f.Add(encode(blockList{}.with(block("10.0.0.0/8"), 1, noon)))
	f.Add(`{"format":1,"blocks":[{"prefix":""}]}`)
	f.Add(encode(policytest.TwoVMs(53)))
	f.Fuzz(func(t *testing.T, text string) {
		if m, err := decodeManifest([]byte(text)); err == nil {
			want.Equal(t, "a manifest written again", encode(want.Got(decodeManifest([]byte(encode(m))))(t)), encode(m))
		}
		if list, err := decodeBlocks([]byte(text)); err == nil {
			want.NoError(t, (&policy.Policy{Blocks: heldBlocks{}.after(list, noon).blocks}).Validate())
		}
		if p, err := unpack(zipped(text)); err == nil {
			_ = p.Validate() // It must not panic.
		}
	})
}

func block(prefix string) policy.Block {
	return policy.Block{Prefix: netip.MustParsePrefix(prefix), Shared: true}
}

// edited returns the list that a host reads once an edit has been written.
func (list blockList) edited(edit blockEdit, serial uint64, now time.Time) blockList {
	admin, stored := &Admin{conn: &conn{keys: "/f"}}, storedBlocks{head: blockList{Format: blocksFormat, Serial: serial}}
	ops := admin.entriesOf(list)
	for _, change := range admin.changedEntries(&stored, list, edit, now) {
		ops = append(ops, change(serial))
	}
	for _, op := range ops {
		stored.put(admin.keys, &mvccpb.KeyValue{Key: op.KeyBytes(), Value: op.ValueBytes()})
	}
	next, _ := stored.list()
	return next
}

func (list blockList) with(block policy.Block, serial uint64, now time.Time) blockList {
	return list.edited(blockEdit{add: []policy.Block{block}}, serial, now)
}

func (list blockList) without(prefix netip.Prefix, serial uint64, now time.Time) blockList {
	return list.edited(blockEdit{lift: []policy.BlockID{{Prefix: prefix}}}, serial, now)
}

func TestABlockGoesOnlyWhenItIsLifted(t *testing.T) {
	a, b := block("10.0.0.0/8"), block("192.0.2.0/24")
	expect := func(what string, held heldBlocks, lost int, blocks ...policy.Block) {
		t.Helper()
		want.Equal(t, what, fmt.Sprint(held.blocks, len(held.lost)), fmt.Sprint(blocks, lost))
	}
	backup := blockList{}.with(a, 1, noon).with(b, 2, noon).without(b.Prefix, 3, noon)
	latest := backup.without(a.Prefix, 4, noon).with(b, 5, noon)
	held := heldBlocks{}.after(backup, noon).after(latest, noon)
	expect("in step", held, 0, b)
	expect("restored", held.after(backup, noon), 1, b)
	expect("restored and edited", held.after(backup.without(a.Prefix, 6, noon), noon), 1, b)
	held = held.after(blockList{}, noon)
	expect("emptied", held, 1, b)
	anew := blockList{}.with(a, 6, noon)
	held = held.after(anew, noon)
	expect("emptied and edited", held, 1, a, b)
	expect("lifted", held.after(anew.without(b.Prefix, 7, noon), noon), 0, a)

	brief := a
	brief.Until = noon.Add(time.Minute)
	later := anew.with(brief, 7, noon).with(b, 8, noon.Add(time.Hour))
	expect("shortened and ended while the host was away", held.after(later, noon.Add(time.Hour)), 0, b)
}

func TestBadSettingsAreNamedWithoutTheirSecrets(t *testing.T) {
	for _, c := range []struct{ urls, variable, words string }{
		{"", "", "needs the URL"},
		{"etcd1:2379", "", "URL 1 is not of the form"},
		{"http://a:1 http://b", "", "URL 2 is not of the form"},
		{"https://me:secret@a:1", "", "has a login"},
		{"https://a:1 http://b:1", "", "mixes"},
		{"http://a:1", "ETCDCTL_CACERT", "need https"},
		{"https://a:1", "ETCDCTL_CACERT", "cannot load"},
		{"https://a:1", "ETCDCTL_CERT", "go together"},
		{"https://a:1", "ETCDCTL_USER", "needs both"},
	} {
		t.Run(c.words, func(t *testing.T) {
			if c.variable != "" {
				t.Setenv(c.variable, "missing")
			}
			err := Cluster{strings.Fields(c.urls), DefaultPrefix}.Check()
			want.Fails(t, err, c.words)
			want.Equal(t, "the password is shown", strings.Contains(fmt.Sprint(err), "secret"), false)
		})
	}
	want.Fails(t, Cluster{[]string{"http://a:1"}, "/"}.Check(), "--etcd-prefix")
	for _, id := range []string{"", "a/b", "a,b", "a b", "a\x1b", "\xff", strings.Repeat("a", maxHostID+1)} {
		want.Fails(t, CheckHostID(id), "not a host ID")
	}
	want.NoError(t, CheckHostID("büro-1.br0"))
}

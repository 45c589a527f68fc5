package migrate

import (
	"errors"
	"os"
	"strings"
	"testing"

	"github.com/ovsfw/ovsfw/firewall"
	"github.com/ovsfw/ovsfw/firewall/policy"
	"github.com/ovsfw/ovsfw/fixtures/want"
)

const domainXML = `<domain type='kvm'><name>web1</name><uuid>373ac3d2-e426-41fe-a67c-b030bcbd48f4</uuid><devices>
<disk type='file' device='cdrom'><source file='/iso/debian.iso'/></disk>
<disk type='block' device='disk'><source dev='/dev/vg/web1'/></disk>
<disk type='file' device='disk'><source file='/images/web1.qcow2'/></disk>
<interface type='bridge'><mac address='52:54:00:12:34:56'/><source bridge='br0'/></interface>
</devices></domain>`

var mac = policy.MAC{0x52, 0x54, 0, 0x12, 0x34, 0x56}

func TestDomainsAreRead(t *testing.T) {
	d := want.Got(ParseDomain(strings.NewReader(domainXML)))(t)
	want.Equal(t, "the directory", d.DiskDir(), "/images")
	want.Equal(t, "the MAC", d.NICs[0].MAC.Address, mac)
	_, err := ParseDomain(strings.NewReader(strings.Replace(domainXML, "373ac", "../..", 1)))
	want.Fails(t, err, "for a UUID")

	dir := t.TempDir()
	want.NoError(t, os.WriteFile(dir+"/web1.xml", []byte("<domstatus state='running'>"+domainXML+"</domstatus>"), 0o600))
	want.NoError(t, os.WriteFile(dir+"/cut.xml", []byte("<domstatus"), 0o600))
	want.Equal(t, "names", DomainNames(dir), map[policy.MAC]string{mac: "web1"})
	want.Equal(t, "departing", len(Departing(dir)), 0)
	want.NoError(t, os.WriteFile(dir+"/web1.xml", []byte("<domstatus><job async='migration out'/>"+domainXML+"</domstatus>"), 0o600))
	want.Equal(t, "departing", Departing(dir), []*Domain{d})
}

func TestTheHookActsOnlyOnAMigration(t *testing.T) {
	d, dir := want.Got(ParseDomain(strings.NewReader(domainXML)))(t), t.TempDir()
	hook := Hook{Config: firewall.Config{StateDir: t.TempDir()}, Dir: dir, Host: "b", Detach: func() error { return errors.New("detached") }}
	for _, event := range []string{"migrate", "started", "stopped", "release"} { // ovsfw filters nothing here.
		want.NoError(t, hook.Handle(t.Context(), event, d))
		want.Equal(t, "files after "+event, len(want.Got(os.ReadDir(dir))(t)), 0)
	}
	box := Box{Dir: dir, VM: d.UUID, Host: "b"}
	want.NoError(t, box.Open())
	want.Fails(t, hook.Handle(t.Context(), "started", d), "detached")
	want.NoError(t, hook.Handle(t.Context(), "stopped", d))
	want.Equal(t, "files after a migration that failed", len(want.Got(os.ReadDir(dir))(t)), 0)
}

func FuzzParse(f *testing.F) {
	f.Add(domainXML)
	f.Fuzz(func(t *testing.T, text string) {
		if d, err := ParseDomain(strings.NewReader(text)); err == nil && strings.ContainsAny(d.UUID, "/.\n") {
			t.Errorf("%q could lead anywhere", d.UUID)
		}
	})
}

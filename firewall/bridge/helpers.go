package bridge

import (
	"context"
	"errors"
	"net/netip"

	"github.com/ti-mo/conntrack"
	"golang.org/x/sys/unix"

	"github.com/ovsfw/ovsfw/firewall/bridge/ovsdb"
)

// HasHelper reports whether the datapath's conntrack can follow "ftp" or "tftp". The kernel is asked to
// make an entry with the helper in a spare zone, for which it loads the module if it can.
func (b *Bridge) HasHelper(_ context.Context, view *ovsdb.View, name string, spareZone uint16) (bool, error) {
	if view.Userspace {
		return true, nil
	}
	table, err := conntrack.Dial(nil)
	if err != nil {
		return false, err
	}
	defer table.Close()
	protocol := map[string]uint8{"ftp": unix.IPPROTO_TCP, "tftp": unix.IPPROTO_UDP}[name]
	nowhere := netip.MustParseAddr("192.0.2.0")
	probe := conntrack.NewFlow(protocol, 0, nowhere, nowhere.Next(), 1, 1, 1, 0)
	probe.Zone = spareZone
	probe.Helper.Name = name + "\x00"
	switch err := table.Create(probe); {
	case errors.Is(err, unix.EOPNOTSUPP):
		return false, nil
	case err != nil && !errors.Is(err, unix.EEXIST): // Another bridge may be asking too.
		return false, err
	}
	_ = table.Delete(probe) // It expires in a second anyway.
	return true, nil
}

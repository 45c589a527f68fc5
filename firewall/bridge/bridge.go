// Package bridge does all the talking to Open vSwitch. OpenFlow and OVSDB have a folder each, and this package
// joins them with ovs-ofctl and the control socket into one connection. Every call has a deadline.
package bridge

import (
	"context"
	"fmt"
	"path/filepath"
	"slices"
	"strings"

	"github.com/ovsfw/ovsfw/firewall/bridge/openflow"
	"github.com/ovsfw/ovsfw/firewall/bridge/ovsdb"
	"github.com/ovsfw/ovsfw/firewall/socket"
)

// Bridge is a connection to one bridge. After an error that is not [RefusedError], open a new one.
type Bridge struct {
	*ovsdb.Database
	*openflow.Session
	*Ofctl
	*Unixctl
	name string
}

func managementSocket(runDir, name string) string { return filepath.Join(runDir, name+".mgmt") }

// Open connects to a bridge. Wake, which must not block, is called when anything on it changes.
func Open(ctx context.Context, runDir, name string, wake func()) (*Bridge, error) {
	runDir, err := filepath.Abs(runDir)
	if err != nil {
		return nil, err
	}
	version, err := checkVersion(ctx, runDir)
	if err != nil {
		return nil, err
	}
	db, err := ovsdb.Open(ctx, filepath.Join(runDir, "db.sock"), name, version, wake)
	if err != nil {
		return nil, err
	}
	path := managementSocket(runDir, name)
	if err := checkProtocols(db, name); err != nil {
		db.Close()
		return nil, err
	}
	session, err := openflow.Open(ctx, path, wake)
	if err != nil {
		db.Close()
		return nil, err
	}
	if version == (ovsdb.Version{}) { // It may have been starting. The flows depend on its version.
		if version, err = checkVersion(ctx, runDir); err != nil {
			session.Close()
			db.Close()
			return nil, err
		}
		db.SetVersion(version)
	}
	return &Bridge{db, session, NewOfctl(path), NewUnixctl(runDir), name}, nil
}

// Listening reports, at less cost than [Open], whether the switch serves the bridge.
func Listening(ctx context.Context, runDir, name string) bool {
	conn, err := socket.Dial(ctx, managementSocket(runDir, name), "ovs-vswitchd")
	return err == nil && conn.Close() == nil
}

// Close leaves the bridge as it is.
func (b *Bridge) Close() {
	b.Session.Close()
	b.Database.Close()
	b.Unixctl.Close()
}

// checkProtocols wants OpenFlow 1.4 for bundles, and 1.0 for a port's no-flood flag.
func checkProtocols(db *ovsdb.Database, name string) error {
	view, err := db.View()
	if err != nil {
		return err
	}
	enabled := view.Protocols
	if len(enabled) == 0 || slices.Contains(enabled, "OpenFlow10") && slices.Contains(enabled, "OpenFlow14") {
		return nil
	}
	return fmt.Errorf("bridge %q speaks only %s; run: ovs-vsctl add Bridge %s protocols OpenFlow10 OpenFlow14",
		name, strings.Join(enabled, ", "), name)
}

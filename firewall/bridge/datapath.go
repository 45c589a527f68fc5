package bridge

import (
	"context"
	"errors"
	"net"
	"strconv"
	"strings"
	"time"

	"github.com/ovsfw/ovsfw/firewall/bridge/ovsdb"
	"github.com/ovsfw/ovsfw/firewall/flow"
)

// Settle returns when the datapath's cache obeys the flows and port flags that are in now.
func (b *Bridge) Settle(ctx context.Context, view *ovsdb.View) error {
	if view.RestoreWait { // No revalidator runs, so there would be no end to waiting for one.
		return nil
	}
	if !view.Userspace || view.Version.RevalidatesInUserspace() {
		// The first round to end may have begun before the commit. Purging instead would be
		// quicker, but on a busy host the storm of upcalls loses packets.
		if err := b.awaitRevalidation(ctx, 2); !errors.As(err, new(CommandError)) {
			return err
		}
		// The switch cannot wait when it runs two kinds of datapath.
	}
	// The first call takes the switch once round its main loop, where it applies port flags.
	_, err := b.Control(ctx, "version")
	if err == nil {
		_, err = b.Control(ctx, "revalidator/purge")
	}
	return err
}

// awaitRevalidation waits for so many rounds to end. An idle switch begins one only twice a second, so it is asked to.
func (b *Bridge) awaitRevalidation(ctx context.Context, rounds int) error {
	const shortestRound = 5 * time.Millisecond // The switch begins them no closer together.
	done := make(chan error, 1)
	go func() {
		var err error
		for i := 0; i < rounds && err == nil; i++ {
			_, err = b.Control(ctx, "revalidator/wait")
		}
		done <- err
	}()
	for {
		select {
		case err := <-done:
			return err
		case <-time.After(shortestRound):
			_ = b.AskForRevalidation() // The wait meets any trouble with the switch.
		}
	}
}

// ForgetMACs empties the learning table if it holds an entry for which stale is true.
func (b *Bridge) ForgetMACs(ctx context.Context, stale func(port, vlan uint16, mac [6]byte) bool) (forgot bool, err error) {
	table, err := b.Control(ctx, "fdb/show", b.name)
	for line := range strings.Lines(table) {
		columns := strings.Fields(strings.Replace(line, "LOCAL", strconv.Itoa(int(flow.LocalPort)), 1))
		if len(columns) < 3 {
			continue
		}
		port, _ := strconv.ParseUint(columns[0], 10, 16)
		vlan, _ := strconv.ParseUint(columns[1], 10, 16)
		if mac, _ := net.ParseMAC(columns[2]); len(mac) == 6 && stale(uint16(port), uint16(vlan), [6]byte(mac)) {
			_, err = b.Control(ctx, "fdb/flush", b.name) // The switch cannot delete one learned entry.
			return true, err
		}
	}
	return false, err
}

package daemon

import (
	"context"

	"github.com/ovsfw/ovsfw/firewall"
	"github.com/ovsfw/ovsfw/firewall/packetlog"
)

const packetLogTrouble trouble = "packets are not logged"

func (d *Daemon) startPacketLog(ctx context.Context, bridge firewall.Packets) (stop func(), gone <-chan struct{}, err error) {
	return packetlog.Start(ctx, bridge, packetlog.Config{
		Path: d.config.LogFile, Log: d.config.Log, Latest: d.lastCommitted,
		Report: func(err error) { d.note(packetLogTrouble, err) },
	})
}

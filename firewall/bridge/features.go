package bridge

import (
	"context"
	"fmt"
	"strings"
	"time"

	"github.com/ovsfw/ovsfw/firewall/bridge/ovsdb"
)

// versionPatience is short, so that a frozen switch is not waited for twice.
const versionPatience = 2 * time.Second

// Version is that of ovs-vswitchd, such as "3.5.0".
func (b *Bridge) Version(ctx context.Context) (string, error) { return askVersion(ctx, b.Unixctl) }

func askVersion(ctx context.Context, client *Unixctl) (string, error) {
	reply, err := client.Control(ctx, "version")
	_, rest, _ := strings.Cut(reply, ") ")
	version, _, _ := strings.Cut(rest, "\n")
	return version, err
}

// checkVersion names a switch that is too old, before its database or its flows fail in some obscure
// way. A switch that does not say is left to those calls.
func checkVersion(ctx context.Context, runDir string) (ovsdb.Version, error) {
	ctx, cancel := context.WithTimeout(ctx, versionPatience)
	defer cancel()
	client := NewUnixctl(runDir)
	defer client.Close()
	text, _ := askVersion(ctx, client)
	version := ovsdb.ParseVersion(text)
	if version != (ovsdb.Version{}) && version.Before(2, 17) { // Older ones print flows that cannot be read back.
		return version, fmt.Errorf("this is Open vSwitch %s, and ovsfw needs 2.17 or later", text)
	}
	return version, nil
}

// Features has what the bridge's datapath can do, by the switch's own names, such as "CT zone".
func (b *Bridge) Features(ctx context.Context) (map[string]bool, error) {
	listing, err := b.Control(ctx, "dpif/show-dp-features", b.name)
	features := map[string]bool{}
	for line := range strings.Lines(listing) {
		name, answer, _ := strings.Cut(strings.TrimSpace(line), ": ")
		features[name] = answer == "Yes"
	}
	return features, err
}

package bridge

import (
	"context"
	"strings"
)

// Version is that of ovs-vswitchd, such as "3.5.0".
func (b *Bridge) Version(ctx context.Context) (string, error) {
	reply, err := b.Control(ctx, "version")
	_, rest, _ := strings.Cut(reply, ") ")
	version, _, _ := strings.Cut(rest, "\n")
	return version, err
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

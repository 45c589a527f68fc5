package bridge

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/cenkalti/backoff/v5"

	"github.com/ovsfw/ovsfw/firewall/bridge/ovsdb"
)

// zonesPerCall keeps a request within one netlink message of the kernel datapath.
const zonesPerCall = 200

// LimitZones gives each zone its limit on connections. A limit of 0 leaves the switch's default.
func (b *Bridge) LimitZones(ctx context.Context, view *ovsdb.View, limits map[uint16]uint32) error {
	wrong, err := b.wrongLimits(ctx, view, limits)
	if len(wrong) == 0 && errors.As(err, new(CommandError)) {
		return nil // A datapath without limits serves a policy without limits.
	}
	if err != nil {
		return err
	}
	return b.ChangeLimits(ctx, view, wrong)
}

// ChangeLimits is [Bridge.LimitZones] for limits that are known to differ. It saves the reading, which takes longest.
func (b *Bridge) ChangeLimits(ctx context.Context, view *ovsdb.View, limits map[uint16]uint32) error {
	// Once anyone has put a limit in the database, the switch takes none in another way. We do not
	// begin with that, which would lock out those who use the commands.
	err := b.commandLimits(ctx, view, limits)
	if err != nil && strings.Contains(err.Error(), "set via database") {
		return b.recordLimits(ctx, view, limits)
	}
	return err
}

// zoneLimits is what the datapath says of the zones that have a limit of their own.
type zoneLimits struct {
	limits, counts map[uint16]uint32
	// byDefault is the limit of all other zones, or 0.
	byDefault uint32
}

func (b *Bridge) readLimits(ctx context.Context, view *ovsdb.View, only ...string) (zoneLimits, error) {
	listing, err := b.Control(ctx, "dpctl/ct-get-limits", append([]string{view.Datapath}, only...)...)
	z := zoneLimits{limits: map[uint16]uint32{}, counts: map[uint16]uint32{}}
	for line := range strings.Lines(listing) {
		var zone uint16
		var limit, count uint32
		if n, _ := fmt.Sscanf(line, "zone=%d,limit=%d,count=%d", &zone, &limit, &count); n >= 2 {
			z.limits[zone] = limit
			z.counts[zone] = count
		} else if n, _ := fmt.Sscanf(line, "default limit=%d", &limit); n == 1 {
			z.byDefault = limit
		}
	}
	return z, err
}

// wrongLimits returns those of the limits that the datapath does not have.
func (b *Bridge) wrongLimits(ctx context.Context, view *ovsdb.View, limits map[uint16]uint32) (map[uint16]uint32, error) {
	current, err := b.readLimits(ctx, view)
	wrong := map[uint16]uint32{}
	for zone, limit := range limits {
		if current.limits[zone] != limit {
			wrong[zone] = limit
		}
	}
	return wrong, err
}

func (b *Bridge) commandLimits(ctx context.Context, view *ovsdb.View, limits map[uint16]uint32) error {
	var set, lift []string
	for zone, limit := range limits {
		if limit == 0 {
			lift = append(lift, strconv.Itoa(int(zone)))
		} else {
			set = append(set, fmt.Sprintf("zone=%d,limit=%d", zone, limit))
		}
	}
	for some := range slices.Chunk(set, zonesPerCall) {
		if _, err := b.Control(ctx, "dpctl/ct-set-limits", append([]string{view.Datapath}, some...)...); err != nil {
			return err
		}
	}
	for some := range slices.Chunk(lift, zonesPerCall) {
		if _, err := b.Control(ctx, "dpctl/ct-del-limits", view.Datapath, "zone="+strings.Join(some, ",")); err != nil {
			return err
		}
	}
	return nil
}

// recordLimits waits a little for the switch to read what it has written.
func (b *Bridge) recordLimits(ctx context.Context, view *ovsdb.View, limits map[uint16]uint32) error {
	if err := b.RecordLimits(ctx, view, limits); err != nil {
		return err
	}
	_, err := backoff.Retry(ctx, func() (map[uint16]uint32, error) {
		wrong, err := b.wrongLimits(ctx, view, limits)
		if err == nil && len(wrong) > 0 {
			err = fmt.Errorf("the switch has not taken the limits of %d zones from its database", len(wrong))
		}
		return wrong, err
	}, backoff.WithBackOff(backoff.NewConstantBackOff(5*time.Millisecond)), backoff.WithMaxElapsedTime(2*time.Second))
	return err
}

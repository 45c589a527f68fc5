package bridge

import (
	"context"
	"errors"
	"fmt"
	"os"
	"strconv"
	"strings"

	"github.com/ti-mo/conntrack"

	"github.com/ovsfw/ovsfw/firewall/bridge/ovsdb"
)

// Capacity is the room in the conntrack table that all of a datapath's bridges share.
type Capacity struct {
	// Size is 0 if the table has no end, or the datapath does not say.
	Size, Used uint32
	// PortLimit is for a port that has no limit of its own, or 0 if the datapath cannot limit zones.
	PortLimit uint32
}

// Err says that nobody can open a connection, or is nil.
func (c Capacity) Err() error {
	if c.Size > 0 && c.Used >= c.Size {
		return fmt.Errorf("the host's conntrack table is full, at %d entries; lower the conntrack_limit of the ports that hold most, or make it larger", c.Size)
	}
	return nil
}

// Capacity leaves a quarter of the table to the others, and never lifts a default limit that the admin has set.
func (b *Bridge) Capacity(ctx context.Context, view *ovsdb.View) (Capacity, error) {
	capacity, err := b.tableUse(ctx, view)
	if err != nil {
		return capacity, fmt.Errorf("cannot read the size of the conntrack table: %w", err)
	}
	limits, err := b.readLimits(ctx, view, "zone=0")
	if errors.As(err, new(CommandError)) {
		return capacity, nil
	}
	capacity.PortLimit = capacity.Size - (capacity.Size+3)/4
	if limits.byDefault > 0 && (limits.byDefault < capacity.PortLimit || capacity.Size == 0) {
		capacity.PortLimit = limits.byDefault
	}
	return capacity, err
}

func (b *Bridge) tableUse(ctx context.Context, view *ovsdb.View) (Capacity, error) {
	if !view.Userspace {
		return kernelTableUse()
	}
	size, err := b.askNumber(ctx, "dpctl/ct-get-maxconns", view)
	if err != nil {
		return Capacity{}, err
	}
	used, err := b.askNumber(ctx, "dpctl/ct-get-nconns", view)
	return Capacity{Size: size, Used: used}, err
}

func (b *Bridge) askNumber(ctx context.Context, command string, view *ovsdb.View) (uint32, error) {
	reply, err := b.Control(ctx, command, view.Datapath)
	number, _ := strconv.ParseUint(strings.TrimSpace(reply), 10, 32)
	return uint32(number), err
}

func kernelTableUse() (Capacity, error) {
	table, err := conntrack.Dial(nil)
	if err != nil {
		return Capacity{}, err
	}
	defer table.Close()
	stats, err := table.StatsGlobal()
	return Capacity{Size: stats.MaxEntries, Used: stats.Entries}, err
}

// leastFragment is the smallest that the userspace datapath can be told to join. Its default of 1,200 bytes
// would drop all that comes in fragments over a narrow link.
const leastFragment = "400"

// JoinSmallFragments has the userspace datapath do so. It lasts until the switch restarts.
func (b *Bridge) JoinSmallFragments(ctx context.Context, view *ovsdb.View) error {
	for _, family := range []string{"v4", "v6"} {
		if _, err := b.Control(ctx, "dpctl/ipf-set-min-frag", view.Datapath, family, leastFragment); err != nil {
			return err
		}
	}
	return nil
}

// PicksUpTCP is false if the kernel has been told to track no TCP connection that it did not see open.
func PicksUpTCP(view *ovsdb.View) bool {
	if view.Userspace {
		return true
	}
	loose, _ := os.ReadFile("/proc/sys/net/netfilter/nf_conntrack_tcp_loose") // It is on by default.
	return strings.TrimSpace(string(loose)) != "0"
}

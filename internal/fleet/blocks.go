package fleet

import (
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"net/netip"
	"slices"
	"time"

	"github.com/ovsfw/ovsfw/firewall/policy"
)

// maxBlocks also bounds the list of lifted ones. Both together fit into one request.
const maxBlocks = 2000

// A blockList is the fleet's blocks. That one is missing from it does not lift it, since the cluster
// may have lost it. So the list also says which were lifted.
type blockList struct {
	Format int            `json:"format"`
	Serial uint64         `json:"serial"`
	Blocks []policy.Block `json:"blocks,omitempty"`
	// Lifted has the oldest first.
	Lifted []lifted `json:"lifted,omitempty"`
}

type lifted struct {
	Prefix netip.Prefix `json:"prefix"`
	// Serial is that of the first list without the block.
	Serial uint64 `json:"serial"`
}

func decodeBlocks(data []byte) (blockList, error) {
	const what = "the fleet's list of blocks"
	var list blockList
	if err := decodeVersioned(what, data, &list); err != nil {
		return blockList{}, err
	}
	isDamaged := func(b policy.Block) bool { return !b.Prefix.IsValid() || b.Prefix != b.Prefix.Masked() || !b.Shared }
	if list.Serial >= 1<<53 || len(list.Blocks) > maxBlocks || slices.ContainsFunc(list.Blocks, isDamaged) {
		return blockList{}, fmt.Errorf("%s is %w", what, errDamaged)
	}
	return list, nil
}

func hasEnded(until, now time.Time) bool { return !until.IsZero() && !until.After(now) }

// heldBlocks are the shared blocks of one host, as of the list with that serial.
type heldBlocks struct {
	serial uint64
	blocks []policy.Block
	// lost are those among them that etcd does not have.
	lost []netip.Prefix
}

// after returns what a host holds once it has seen the list. It takes nothing from an older one.
func (held heldBlocks) after(list blockList, now time.Time) heldBlocks {
	next := heldBlocks{serial: max(held.serial, list.Serial)}
	listed, wasLifted := map[netip.Prefix]bool{}, map[netip.Prefix]bool{}
	for _, block := range list.Blocks {
		listed[block.Prefix] = true
	}
	for _, l := range list.Lifted {
		wasLifted[l.Prefix] = l.Serial > held.serial
	}
	isCurrent := list.Serial >= held.serial
	if isCurrent {
		next.blocks = slices.Clone(list.Blocks)
	}
	for _, block := range held.blocks {
		if isCurrent && listed[block.Prefix] || wasLifted[block.Prefix] || hasEnded(block.Until, now) {
			continue
		}
		next.blocks = append(next.blocks, block)
		if !listed[block.Prefix] {
			next.lost = append(next.lost, block.Prefix)
		}
	}
	return next
}

// without returns the list with that serial which lifts the prefix, and the blocks that have ended.
func (list blockList) without(prefix netip.Prefix, serial uint64, now time.Time) blockList {
	next := blockList{Format: format, Serial: serial}
	next.Lifted = slices.DeleteFunc(slices.Clone(list.Lifted), func(l lifted) bool { return l.Prefix == prefix })
	for _, block := range list.Blocks {
		switch {
		case block.Prefix == prefix:
		case hasEnded(block.Until, now): // A host that was away may have it with a later end.
			next.Lifted = append(next.Lifted, lifted{block.Prefix, serial})
		default:
			next.Blocks = append(next.Blocks, block)
		}
	}
	next.Lifted = append(next.Lifted, lifted{prefix, serial})
	next.Lifted = next.Lifted[max(0, len(next.Lifted)-maxBlocks):]
	return next
}

// with returns the list with that serial which has the block, in the place of any for its prefix.
func (list blockList) with(block policy.Block, serial uint64, now time.Time) blockList {
	next := list.without(block.Prefix, serial, now)
	next.Blocks, next.Lifted = append(next.Blocks, block), next.Lifted[:len(next.Lifted)-1]
	return next
}

// Blocks lists the fleet's blocks that have not ended.
func (a *Admin) Blocks(ctx context.Context) ([]policy.Block, error) {
	list, _, err := a.readBlocks(ctx)
	now := time.Now()
	return slices.DeleteFunc(append([]policy.Block{}, list.Blocks...), func(b policy.Block) bool { return hasEnded(b.Until, now) }), err
}

func (a *Admin) readBlocks(ctx context.Context) (list blockList, revision int64, err error) {
	data, revision, err := a.get(ctx, a.keys.blocks())
	if err == nil && revision != 0 {
		list, err = decodeBlocks(data)
	}
	return list, revision, err
}

// Block cuts a prefix off on every host, until a time or, if that is zero, until it is unblocked.
func (a *Admin) Block(ctx context.Context, prefix netip.Prefix, until time.Time) error {
	return a.editBlocks(ctx, func(list blockList, _ []*Host, serial uint64) (blockList, error) {
		list = list.with(policy.Block{Prefix: prefix.Masked(), Until: until.UTC(), Shared: true}, serial, time.Now())
		if len(list.Blocks) > maxBlocks {
			return list, Refusal(fmt.Sprintf("a fleet can have %d blocks; put long lists into an address group", maxBlocks))
		}
		return list, nil
	})
}

// Unblock lifts a block that etcd has, or that hosts have kept.
func (a *Admin) Unblock(ctx context.Context, prefix netip.Prefix) error {
	return a.editBlocks(ctx, func(list blockList, hosts []*Host, serial uint64) (blockList, error) {
		listed := slices.ContainsFunc(list.Blocks, func(b policy.Block) bool { return b.Prefix == prefix })
		kept := slices.ContainsFunc(hosts, func(h *Host) bool { return slices.Contains(h.LostBlocks, prefix) })
		if !listed && !kept {
			return list, Refusal(fmt.Sprintf("the fleet has no block of %s", policy.FormatPrefix(prefix)))
		}
		return list.without(prefix, serial, time.Now()), nil
	})
}

// editBlocks tries again if another edit came between, since two blocks are no conflict.
func (a *Admin) editBlocks(ctx context.Context, edit func(list blockList, hosts []*Host, serial uint64) (blockList, error)) error {
	hosts, err := a.readHosts(ctx)
	if err != nil {
		return err
	}
	for {
		list, revision, err := a.readBlocks(ctx)
		if err != nil && !errors.Is(err, errDamaged) { // Hosts keep what a damaged list had.
			return err
		}
		now, highest := time.Now(), list.Serial
		for _, host := range hosts {
			if isPlausible(host.BlocksSerial, now) {
				highest = max(highest, host.BlocksSerial)
			}
		}
		if list, err = edit(list, hosts, nextSerial(highest, now)); err != nil {
			return err
		}
		swapped, err := a.swap(ctx, a.keys.blocks(), encode(list), unchanged(a.keys.blocks(), revision))
		if err != nil || swapped != 0 {
			return err
		}
		sleep(ctx, rand.N(shortestPoll))
	}
}

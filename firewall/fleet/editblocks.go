package fleet

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"math/rand/v2"
	"slices"
	"time"

	"go.etcd.io/etcd/api/v3/mvccpb"
	etcd "go.etcd.io/etcd/client/v3"

	"github.com/ovsfw/ovsfw/firewall/policy"
)

// Blocks lists the fleet's blocks that have not ended.
func (a *Admin) Blocks(ctx context.Context) ([]policy.Block, error) {
	stored, err := a.readBlocks(ctx)
	if err != nil {
		return nil, err
	}
	list, err := stored.list()
	return slices.DeleteFunc(append([]policy.Block{}, list.Blocks...), func(b policy.Block) bool { return b.HasEnded(time.Now()) }), err
}

func (a *Admin) readBlocks(ctx context.Context) (*storedBlocks, error) {
	stored := &storedBlocks{}
	_, err := a.walk(ctx, a.keys.blocks(), func(record *mvccpb.KeyValue) { stored.put(a.keys, record) })
	return stored, err
}

// A blockEdit is what one command changes.
type blockEdit struct {
	add  []policy.Block
	lift []policy.BlockID
}

// Block cuts a prefix off on every host.
func (a *Admin) Block(ctx context.Context, block policy.Block) error {
	if block.Network != "" && block.Network.VLAN() == 0 {
		return Refusal("a fleet's policy is not Neutron's, so name the network by its VLAN")
	}
	block.Shared = true
	block.Until = block.Until.UTC()
	return a.editBlocks(ctx, func(list blockList, hosts []*Host) (blockEdit, error) {
		edit := blockEdit{add: []policy.Block{block}}
		if err := refuseHostsWithout(hosts, "blocks.port", "a quarantine"); err != nil && block.IsQuarantine() {
			return edit, err
		}
		others := 0
		for _, older := range list.Blocks {
			switch {
			case older.ID() == block.ID():
			case block.Replaces(older.ID()):
				edit.lift = append(edit.lift, older.ID())
			case !older.HasEnded(time.Now()):
				others++
			}
		}
		if others >= maxBlocks {
			return edit, Refusal(fmt.Sprintf("a fleet can have %d blocks; put long lists into an address group", maxBlocks))
		}
		return edit, nil
	})
}

// Unblock ends the blocks that the request [policy.BlockID.Lifts], whether etcd has them or only hosts do.
func (a *Admin) Unblock(ctx context.Context, request policy.BlockID) error {
	return a.editBlocks(ctx, func(list blockList, hosts []*Host) (edit blockEdit, err error) {
		known := map[policy.BlockID]bool{}
		for _, host := range hosts {
			for _, id := range host.Lost {
				isLiftedSince := func(l lifted) bool { return l.BlockID == id && l.Serial > host.BlocksSerial }
				if !slices.ContainsFunc(list.Lifted, isLiftedSince) { // Or else its report is out of date.
					known[id] = true
				}
			}
		}
		for _, block := range list.Blocks {
			known[block.ID()] = true
		}
		for id := range known {
			if request.Lifts(id) {
				edit.lift = append(edit.lift, id)
			}
		}
		if len(edit.lift) == 0 && request.Port != "" {
			return edit, Refusal(fmt.Sprintf("the fleet has no quarantine of %.255q", request.Port))
		}
		if len(edit.lift) > 0 || !request.Prefix.IsValid() {
			return edit, nil
		}
		if err := request.LiftsNothing(list.Blocks); err != nil {
			return edit, Refusal(err.Error())
		}
		return edit, Refusal(fmt.Sprintf("the fleet has no block of %s", policy.FormatPrefix(request.Prefix)))
	})
}

// editBlocks tries again if another edit came between, since two blocks are no conflict.
func (a *Admin) editBlocks(ctx context.Context, plan func(blockList, []*Host) (blockEdit, error)) error {
	hosts, err := a.readHosts(ctx)
	if err != nil {
		return err
	}
	for ctx.Err() == nil {
		stored, err := a.readBlocks(ctx)
		if err != nil {
			return err
		}
		list, err := stored.list()
		if err != nil && !errors.Is(err, errDamaged) { // Hosts keep what a damaged list had.
			return err
		}
		edit, err := plan(list, hosts)
		if err != nil || len(edit.add)+len(edit.lift) == 0 {
			return err
		}
		if err := refuseOldHosts(hosts, "blocks with owners"); err != nil {
			return err
		}
		if done, err := a.writeBlocks(ctx, stored, list, edit, highestBlocksSerial(list, hosts)); done || err != nil {
			return err
		}
		sleep(ctx, rand.N(shortestPoll))
	}
	return ctx.Err()
}

func highestBlocksSerial(list blockList, hosts []*Host) uint64 {
	highest := list.Serial
	for _, host := range hosts {
		if isPlausible(host.BlocksSerial, time.Now()) {
			highest = max(highest, host.BlocksSerial)
		}
	}
	return highest
}

// writeBlocks reports false if another edit has come between. An edit that is too large for one transaction
// goes in piece by piece, each under a serial of its own.
func (a *Admin) writeBlocks(ctx context.Context, stored *storedBlocks, list blockList, edit blockEdit, serial uint64) (done bool, err error) {
	revision := stored.revision
	if list.Format == 1 {
		for batch := range slices.Chunk(a.entriesOf(list), opsPerTxn) {
			reply, err := a.Txn(ctx).If(unchanged(a.keys.blocks(), revision)).Then(batch...).Commit()
			if err != nil || !reply.Succeeded {
				return false, err
			}
		}
	}
	changes := slices.Collect(maps.Values(a.changedEntries(stored, list, edit, time.Now())))
	for batch := range slices.Chunk(changes, opsPerTxn) {
		serial = nextSerial(serial, time.Now())
		var ops []etcd.Op
		for _, change := range batch {
			ops = append(ops, change(serial))
		}
		head := encode(blockList{Format: blocksFormat, Serial: serial, Edit: fmt.Sprintf("%x", rand.Uint64())})
		if revision, err = a.swap(ctx, a.keys.blocks(), head, ops, unchanged(a.keys.blocks(), revision)); err != nil || revision == 0 {
			return false, err
		}
	}
	return true, nil
}

func (a *Admin) putEntry(entry blockEntry) etcd.Op {
	return etcd.OpPut(a.keys.blockEntry(entry.ID()), encode(entry))
}

func liftedEntry(l lifted) blockEntry {
	return blockEntry{policy.Block{Prefix: l.Prefix, Owner: l.Owner, Culprit: l.Culprit, Network: l.Network, Port: l.Port, Shared: true}, l.Serial}
}

// entriesOf returns what gives a list of format 1 its keys of format 2.
func (a *Admin) entriesOf(list blockList) (ops []etcd.Op) {
	for _, l := range list.Lifted {
		ops = append(ops, a.putEntry(liftedEntry(l)))
	}
	for _, block := range list.Blocks {
		ops = append(ops, a.putEntry(blockEntry{Block: block}))
	}
	return ops
}

// changedEntries returns, by key, what to write under a serial: the edit, and the tidying that is due.
func (a *Admin) changedEntries(stored *storedBlocks, list blockList, edit blockEdit, now time.Time) map[string]func(serial uint64) etcd.Op {
	changes := map[string]func(uint64) etcd.Op{}
	remove := func(key string) { changes[key] = func(uint64) etcd.Op { return etcd.OpDelete(key) } }
	for key, entry := range stored.entries {
		if entry == nil {
			remove(key)
		}
	}
	for _, block := range list.Blocks {
		if block.HasEnded(now) { // A host that was away may have it with a later end.
			edit.lift = append(edit.lift, block.ID())
		}
	}
	surplus := min(max(len(list.Lifted)+len(edit.lift)-maxBlocks, 0), len(list.Lifted))
	for _, oldest := range list.Lifted[:surplus] {
		remove(a.keys.blockEntry(oldest.BlockID))
	}
	for _, id := range edit.lift {
		changes[a.keys.blockEntry(id)] = func(serial uint64) etcd.Op { return a.putEntry(liftedEntry(lifted{id, serial})) }
	}
	for _, block := range edit.add {
		changes[a.keys.blockEntry(block.ID())] = func(uint64) etcd.Op { return a.putEntry(blockEntry{Block: block}) }
	}
	return changes
}

package fleet

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"time"

	"go.etcd.io/etcd/api/v3/mvccpb"

	"github.com/ovsfw/ovsfw/firewall/policy"
)

// maxBlocks also bounds the lifted ones that are remembered.
const maxBlocks = 2000

// A blockList is the fleet's blocks. That one is missing from it does not lift it, since the cluster
// may have lost it. So the list also says which were lifted.
//
// In format 1 it is all in one key. In format 2 that key has the serial alone, and each block, lifted or not,
// is a blockEntry in a key of its own. So a change costs etcd what it changes.
type blockList struct {
	Format int    `json:"format"`
	Serial uint64 `json:"serial"`
	// Edit tells one writer's key from another's with the same serial.
	Edit   string         `json:"edit,omitempty"`
	Blocks []policy.Block `json:"blocks,omitempty"`
	// Lifted has the oldest first.
	Lifted []lifted `json:"lifted,omitempty"`
}

const blocksFormat = 2

type lifted struct {
	policy.BlockID
	// Serial is that of the first list without the block.
	Serial uint64 `json:"serial"`
}

type blockEntry struct {
	policy.Block
	// Lifted is the serial of the first list without the block, or 0.
	Lifted uint64 `json:"lifted,omitempty"`
}

const blocksName = "the fleet's list of blocks"

func isDamagedBlock(b policy.Block) bool {
	return !b.IsSound() || b.Prefix != b.Prefix.Masked() || !b.Shared
}

func decodeBlocks(data []byte) (blockList, error) {
	var list blockList
	if err := decodeVersioned(blocksName, data, blocksFormat, &list); err != nil {
		return blockList{}, err
	}
	if list.Serial >= 1<<53 || len(list.Blocks) > maxBlocks || slices.ContainsFunc(list.Blocks, isDamagedBlock) {
		return blockList{}, fmt.Errorf("%s is %w", blocksName, errDamaged)
	}
	return list, nil
}

// storedBlocks are the keys of a blockList.
type storedBlocks struct {
	head    blockList
	headErr error
	// revision is that of the head's key, or 0.
	revision int64
	// entries has nil for one that is damaged.
	entries map[string]*blockEntry
}

func (s *storedBlocks) put(layout keys, record *mvccpb.KeyValue) {
	key := string(record.Key)
	if key == layout.blocks() {
		s.head, s.headErr = decodeBlocks(record.Value)
		s.revision = record.ModRevision
		return
	}
	entry := &blockEntry{}
	if decodeStrictly(blocksName, record.Value, entry) != nil || isDamagedBlock(entry.Block) || layout.blockEntry(entry.ID()) != key {
		entry = nil
	}
	if s.entries == nil {
		s.entries = map[string]*blockEntry{}
	}
	s.entries[key] = entry
}

func (s *storedBlocks) delete(layout keys, key string) {
	if key == layout.blocks() {
		*s = storedBlocks{entries: s.entries}
	}
	delete(s.entries, key)
}

// list returns all that can be read, even with an error. Beside a head of format 1, entries are left over
// from a migration that broke off.
func (s *storedBlocks) list() (blockList, error) {
	list := s.head
	if list.Format == 1 {
		return list, nil
	}
	for _, key := range slices.Sorted(maps.Keys(s.entries)) {
		switch entry := s.entries[key]; {
		case entry == nil:
		case entry.Lifted != 0:
			list.Lifted = append(list.Lifted, lifted{entry.ID(), entry.Lifted})
		default:
			list.Blocks = append(list.Blocks, entry.Block)
		}
	}
	slices.SortStableFunc(list.Lifted, func(a, b lifted) int { return cmp.Compare(a.Serial, b.Serial) })
	return list, s.err()
}

func (s *storedBlocks) err() error {
	for _, entry := range s.entries {
		if entry == nil && s.headErr == nil && s.head.Format != 1 {
			return fmt.Errorf("%s is %w", blocksName, errDamaged)
		}
	}
	return s.headErr
}

func hasEnded(until, now time.Time) bool { return !until.IsZero() && !until.After(now) }

// heldBlocks are the shared blocks of one host, as of the list with that serial.
type heldBlocks struct {
	serial uint64
	blocks []policy.Block
	// lost are those among them that etcd does not have.
	lost []policy.BlockID
}

// after returns what a host holds once it has seen the list. It takes nothing from an older one.
func (held heldBlocks) after(list blockList, now time.Time) heldBlocks {
	next := heldBlocks{serial: max(held.serial, list.Serial)}
	listed := map[policy.BlockID]bool{}
	wasLifted := map[policy.BlockID]bool{}
	for _, block := range list.Blocks {
		listed[block.ID()] = true
	}
	for _, l := range list.Lifted {
		wasLifted[l.BlockID] = l.Serial > held.serial
	}
	isCurrent := list.Serial >= held.serial
	if isCurrent {
		next.blocks = slices.Clone(list.Blocks)
	}
	for _, block := range held.blocks {
		if isCurrent && listed[block.ID()] || wasLifted[block.ID()] || hasEnded(block.Until, now) {
			continue
		}
		next.blocks = append(next.blocks, block)
		if !listed[block.ID()] {
			next.lost = append(next.lost, block.ID())
		}
	}
	return next
}

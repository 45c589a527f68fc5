package overlay

import (
	"cmp"
	"errors"
	"fmt"
	"net/netip"
	"slices"
	"time"

	"github.com/ovsfw/ovsfw/firewall/bridge/ovsdb"
	"github.com/ovsfw/ovsfw/firewall/plan"
	"github.com/ovsfw/ovsfw/firewall/policy"
	"github.com/ovsfw/ovsfw/firewall/policy/diff"
	"github.com/ovsfw/ovsfw/firewall/state"
)

// MaxBlocks is the most that a host keeps of its own. Longer lists belong in an address group's file.
const MaxBlocks = 10_000

// An Order is a command's change to the policy in force. The empty one only brings it up to date.
type Order struct {
	// Block replaces its owner's block of the same prefix.
	Block *policy.Block `json:"block,omitempty"`
	// Unblock lifts the block of a prefix, and UnblockAll every block, that Owner has.
	Unblock    netip.Prefix `json:"unblock,omitzero"`
	UnblockAll bool         `json:"unblock_all,omitempty"`
	Owner      string       `json:"owner,omitempty"`
	// Culprit, if valid, narrows Unblock to the block for that address's sake.
	Culprit netip.Addr `json:"culprit,omitzero"`
	// Network is that of the block to lift.
	Network policy.Network `json:"network,omitempty"`
	// Quarantine replaces any that its port has. Its Port, like Release, is any of the VM's names.
	Quarantine *policy.Block `json:"quarantine,omitempty"`
	Release    string        `json:"release,omitempty"`
	// Rollback is a number in the history, or 0 for the policy before.
	Rollback *int `json:"rollback,omitempty"`
	// Try is a policy for a daemon to enforce in place of its file's, until it is confirmed or goes back at TryUntil.
	Try      *policy.Policy `json:"try,omitempty"`
	TryUntil time.Time      `json:"try_until,omitzero"`
	Confirm  bool           `json:"confirm,omitempty"`
	// Forget ends learned addresses.
	Forget *Forgotten `json:"forget,omitempty"`
	// Learned is for a daemon alone, which checks it as it does what it hears.
	Learned []policy.Learned `json:"learned,omitempty"`
	// Resolved is for a daemon too. It is what a VM was told about names on another host.
	Resolved []policy.Resolved `json:"resolved,omitempty"`
}

// Validate refuses a policy to try that is not valid.
func (o Order) Validate() error {
	if o.Try == nil {
		return nil
	}
	return plan.Validate(o.Try)
}

// Forgotten names learned addresses. What it leaves zero is any.
type Forgotten struct {
	MAC     policy.MAC `json:"mac,omitzero"`
	Address netip.Addr `json:"address,omitzero"`
}

// Has reports whether an address is among them.
func (f Forgotten) Has(l policy.Learned) bool {
	return (f.MAC.IsZero() || f.MAC == l.MAC) && (!f.Address.IsValid() || f.Address == l.Address)
}

// Carry is [Record] for the record in force, after the order. It reads the history only for a rollback or a trial.
func (o Order) Carry(inForce *state.Record, carried Additions, history state.History, view *ovsdb.View, now time.Time) (*state.Record, error) {
	if inForce == nil {
		return nil, state.ErrNoPolicy
	}
	var err error
	next := EndTrial(inForce, now)
	carried.Blocks = slices.DeleteFunc(slices.Clone(carried.Blocks), func(b policy.Block) bool { return b.HasEnded(now) })
	switch {
	case o.Block != nil:
		carried.Blocks, err = block(carried.Blocks, *o.Block)
		err = cmp.Or(err, checkNetwork(o.Block.Network, inForce))
	case o.Unblock.IsValid() || o.UnblockAll:
		request := policy.BlockID{Prefix: o.Unblock, Owner: cmp.Or(o.Owner, policy.DefaultOwner), Culprit: o.Culprit, Network: o.Network}
		carried.Blocks, err = unblock(carried.Blocks, request, next.Policy)
	case o.Quarantine != nil:
		carried.Blocks, err = quarantine(carried.Blocks, *o.Quarantine, next, view)
	case o.Release != "":
		carried.Blocks, err = release(carried.Blocks, o.Release, next, view)
	case o.Rollback != nil:
		next, err = rollBack(inForce, *o.Rollback, history, now)
	case o.Forget != nil:
		carried.Learned = slices.DeleteFunc(slices.Clone(carried.Learned), o.Forget.Has)
	case o.Try != nil:
		next, err = try(o.Try, o.TryUntil, next, history, now)
	case o.Confirm:
		next, err = confirm(next)
	}
	if err != nil {
		return nil, err
	}
	return Record(next, carried, view, now), nil
}

func block(blocks []policy.Block, added policy.Block) ([]policy.Block, error) {
	if !added.Prefix.IsValid() || added.IsQuarantine() || added.Prefix != added.Prefix.Masked() || added.Prefix.Addr().Is4In6() {
		return nil, fmt.Errorf("%s is not an address or a network", added.Prefix)
	}
	added.Shared = false
	added.Until = added.Until.UTC()
	added.Owner = cmp.Or(added.Owner, policy.DefaultOwner)
	if err := policy.CheckOwner(added.Owner); err != nil {
		return nil, err
	}
	blocks = slices.DeleteFunc(blocks, func(older policy.Block) bool { return added.Replaces(older.ID()) })
	if len(blocks) >= MaxBlocks {
		return nil, fmt.Errorf("there are %d blocks already; put a long list in an address group's file", MaxBlocks)
	}
	return append(blocks, added), nil
}

// checkNetwork refuses a network of a kind that the source does not have.
func checkNetwork(network policy.Network, inForce *state.Record) error {
	switch isVLAN := network.VLAN() != 0; {
	case network == "":
	case isVLAN && inForce.CoversAllPorts():
		return errors.New(`under Neutron a VLAN's number is the host's own, and may change; give the ID from "openstack network list"`)
	case !isVLAN && !inForce.CoversAllPorts():
		return errors.New("the policy is not Neutron's, so name the network by its VLAN")
	}
	return nil
}

func unblock(blocks []policy.Block, request policy.BlockID, inForce *policy.Policy) ([]policy.Block, error) {
	left := slices.DeleteFunc(slices.Clone(blocks), func(b policy.Block) bool { return request.Lifts(b.ID()) })
	prefix := request.Prefix
	if len(left) < len(blocks) || !prefix.IsValid() {
		return left, nil
	}
	if err := request.LiftsNothing(blocks); err != nil {
		return nil, err
	}
	name := policy.FormatPrefix(prefix)
	for _, b := range slices.Concat(blocks, blocksOf(inForce, true)) {
		if b.Prefix == prefix {
			return nil, fmt.Errorf("%s is blocked by the whole fleet; unblock it with --etcd", name)
		}
		if b.Prefix.Overlaps(prefix) {
			return nil, fmt.Errorf("%s has no block of its own, but %s has", name, policy.FormatPrefix(b.Prefix))
		}
	}
	return nil, fmt.Errorf("%s is not blocked", name)
}

// try puts a policy on trial under a daemon. That takes an edit of its own file at once, so if the policy is
// that file's and in force, the trial goes back to the one before the edit.
func try(p *policy.Policy, until time.Time, inForce *state.Record, history state.History, now time.Time) (*state.Record, error) {
	if !inForce.HasHistory() {
		return nil, fmt.Errorf("the daemon's policy comes from %s, and can be tried only there", inForce.Source)
	}
	entries, err := history.List()
	if err != nil || len(entries) == 0 {
		return nil, cmp.Or(err, errors.New("the history has no policy to go back to"))
	}
	offered := inForce.With(p)
	offered.RolledBackFrom = ""
	offered.Standing = state.Standing{}
	source := history.DigestOf(entries[0])
	isTheFile := state.Digest(p) == source && diff.Same(p, p.WithListsOf(inForce.Policy))
	if isTheFile && inForce.RolledBackFrom == "" && inForce.Trial == nil && entries[0].Before != 0 {
		if inForce, err = rollBack(inForce, 0, history, now); err != nil {
			return nil, err
		}
	}
	next := OnTrial(offered, inForce, state.NumberInForce(inForce, entries), until)
	if !isTheFile {
		next.Draft = true
		next.DraftAfter = cmp.Or(next.Trial.Back.Restored, next.Trial.Back.DraftAfter)
		next.RolledBackFrom = entries[0].Digest
	}
	next.Trial.Back.RolledBackFrom = entries[0].Digest
	if !next.Trial.Back.Draft && state.Digest(next.Trial.Back.Policy) == source {
		next.Trial.Back.RolledBackFrom = ""
	}
	return next, nil
}

func confirm(record *state.Record) (*state.Record, error) {
	switch {
	case record.IsShared():
		return nil, errors.New(`the policy is a fleet's; run "fwctl fleet confirm"`)
	case record.Trial == nil && record.RolledBackFrom != "" && !record.Draft:
		return nil, errors.New("the policy has gone back already; apply it again")
	case record.Trial == nil:
		return nil, errors.New("no policy awaits confirmation; if one did, it has gone back")
	}
	confirmed := *record
	confirmed.Trial = nil
	return &confirmed, nil
}

func rollBack(inForce *state.Record, number int, history state.History, now time.Time) (*state.Record, error) {
	if !inForce.HasHistory() {
		return nil, fmt.Errorf("the policy comes from %s, and can be taken back only there", inForce.Source)
	}
	if number == 0 && inForce.Trial != nil {
		return goBack(inForce, now), nil
	}
	entries, err := history.List()
	if err != nil {
		return nil, err
	}
	find := func(number int) int {
		return slices.IndexFunc(entries, func(e state.Entry) bool { return e.Number == number })
	}
	if number == 0 && inForce.Draft {
		number = inForce.DraftAfter
	}
	if number == 0 {
		i := find(state.NumberInForce(inForce, entries))
		if i < 0 || find(entries[i].Before) < 0 {
			return nil, errors.New("the history has no earlier policy")
		}
		number = entries[i].Before
	}
	i := find(number)
	if i < 0 {
		return nil, fmt.Errorf(`the history has no policy %d; see "fwctl history"`, number)
	}
	earlier, err := history.Read(entries[i])
	if err != nil {
		return nil, err
	}
	next := inForce.With(earlier.Policy.WithListsOf(inForce.Policy))
	next.Accepted = now.UTC()
	next.RolledBackFrom = ""
	next.Standing = state.Standing{}
	if source := entries[0]; history.DigestOf(entries[i]) != history.DigestOf(source) {
		next.RolledBackFrom = source.Digest
		next.Restored = number
	}
	return next, nil
}

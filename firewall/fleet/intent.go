package fleet

import (
	"context"
	"slices"
	"time"

	"github.com/ovsfw/ovsfw/firewall/policy"
	"github.com/ovsfw/ovsfw/firewall/policy/diff"
)

const (
	// carryTime is how long the other hosts have to write their addresses into a cluster that lost them.
	carryTime = time.Minute
	// reviewInterval is for what changes with time alone, such as an address that has been parked too long.
	reviewInterval = 15 * time.Second
)

// An intent is what a host means to enforce. It starts from the last good policy, and so needs no
// etcd. It keeps each part until etcd has something newer.
type intent struct {
	// base is the published policy with the manifest's serial, or nil. Its digest is unknown after a restart.
	base   *policy.Policy
	digest string
	// fallbackDigest is that of the base's Fallback.
	fallbackDigest string
	// unreadable is the serial of a manifest whose policy could not be read when it was last tried.
	unreadable      uint64
	unreadableTried time.Time

	blocks           heldBlocks
	owned            ownership
	granted          []policy.Learned
	here             daemonView
	refusedAddresses []string
	// carried is nil once the time to carry has ended.
	carried          *carried
	carryUntil       time.Time
	clusterWasBehind bool
	// wasAlone is set if the host has brought addresses that it learned outside the fleet.
	wasAlone bool

	// hasNews is set when etcd or the daemon has some, and claimsAreDue until the host's claims follow it.
	hasNews, claimsAreDue bool
	reviewed              time.Time
}

// newIntent takes the last policy of the fleet. A host that has none brings the addresses that it has learned alone.
func newIntent(last *policy.Policy, learnedAlone []policy.Learned) *intent {
	in := &intent{base: last, owned: ownership{}, granted: learnedAlone, here: daemonView{plugged: map[policy.MAC]bool{}}}
	in.wasAlone = last == nil && len(learnedAlone) > 0
	if last != nil {
		in.blocks.serial = last.BlocksSerial
		in.blocks.blocks = slices.DeleteFunc(slices.Clone(last.Blocks), func(b policy.Block) bool { return !b.Shared })
		in.granted = last.Learned
	}
	for _, learned := range in.granted {
		in.owned.give(claimOf("", learned))
		if !learned.Until.IsZero() { // Until the daemon has seen the bridge, the VMs are where they were.
			in.here.plugged[learned.MAC] = true
		}
	}
	return in
}

func (in *intent) serial() uint64 {
	if in.base == nil {
		return 0
	}
	return in.base.Serial
}

func (in *intent) adopt(p *policy.Policy, digest string, serial uint64, confirmBy time.Time, fallback *policy.Policy) {
	if p != in.base || serial != p.Serial || !confirmBy.Equal(p.ConfirmBy) || fallback != p.Fallback {
		numbered := *p
		numbered.Serial = serial
		numbered.ConfirmBy = confirmBy
		numbered.Fallback = fallback
		in.base = &numbered
		in.digest = digest
	}
}

// distrust is for a new link: the cluster may not be the one that the host knew.
func (in *intent) distrust(lastInTouch time.Time) {
	in.carried = carry(in.owned, lastInTouch)
	in.carryUntil = time.Now().Add(carryTime)
	in.hasNews = true
}

// settleAddresses works out the addresses and the blocks anew if there is cause, and returns what the host
// has to write. While the daemon is between two states, a missing claim does not mean a released address.
func (f *follower) settleAddresses(daemonIsSettled bool) (edits claimEdits) {
	now := time.Now()
	if f.hasNews || now.Sub(f.reviewed) > reviewInterval {
		f.hasNews = false
		f.claimsAreDue = true
		f.reviewed = now
		if f.link != nil {
			f.readAddresses(now)
		}
		f.granted = grants(f.owned, f.here)
	}
	if !f.claimsAreDue || !daemonIsSettled || f.link == nil || !f.link.mayClaim() || !f.isOffered() {
		return edits
	}
	edits = editClaims(f.ID, f.link.claims, f.owned, f.here, now)
	f.claimsAreDue = false
	f.refusedAddresses = edits.waiting
	if len(edits.withdraw) > 0 { // The host lets go of an address before another can have it.
		for _, at := range edits.withdraw {
			delete(f.link.claims, at)
		}
		f.readAddresses(now)
		f.granted = grants(f.owned, f.here)
	}
	return edits
}

func (f *follower) readAddresses(now time.Time) {
	clusterIsBehind := f.link.manifest == nil || f.link.manifest.Serial < f.serial()
	if clusterIsBehind && !f.clusterWasBehind { // The keys can also be deleted under a link.
		f.carried = carry(f.owned, f.lastContact)
	}
	if clusterIsBehind || f.clusterWasBehind {
		f.carryUntil = now.Add(carryTime)
	}
	f.clusterWasBehind = clusterIsBehind
	list, _ := f.link.blocks.list() // The host keeps what a damaged one lacks, and reports the damage.
	f.blocks = f.blocks.after(list, now)
	f.owned = owners(f.link.claims)
	for had := range f.here.ended {
		if f.carried != nil {
			f.carried.caughtUp.give(claimOf(f.ID, policy.Learned{MAC: had.mac, VLAN: had.vlan, Address: had.address}))
		}
		isWritten := func(suffix policy.VLAN) bool {
			return f.link.claims[claimKey{f.ID, had.address, suffix}].vmAddress() == had
		}
		if !isWritten(policy.UnknownVLAN) && !isWritten(had.vlan) { // It has been withdrawn, and etcd's word counts again.
			delete(f.here.ended, had)
		}
	}
	if now.After(f.carryUntil) {
		f.carried = nil
	}
	if f.carried != nil {
		f.owned = f.carried.over(f.owned)
	}
}

// withShared returns p with the addresses and the blocks of the intent.
func (in *intent) withShared(p *policy.Policy) *policy.Policy {
	whole := *p
	whole.Learned = in.granted
	whole.Blocks = in.blocks.blocks
	whole.BlocksSerial = in.blocks.serial
	return &whole
}

func (f *follower) isOffered() bool {
	return f.base == nil || f.offered != nil && f.offered.IsSameOffer(f.base) && diff.SameAdditions(f.offered, f.withShared(f.base))
}

// offer hands the intent to the daemon, if it is new and the daemon is free. So a burst becomes one change.
func (f *follower) offer(ctx context.Context) (started bool) {
	if f.awaitingAnswer || f.isOffered() {
		return false
	}
	next := f.withShared(f.base)
	f.offered = next
	f.awaitingAnswer = true
	go func() { f.answered <- enforce(ctx, f.daemon, next) }()
	return true
}

// enforce sees to it that a host which refuses a policy still gets blocks and addresses.
func enforce(ctx context.Context, daemon Daemon, p *policy.Policy) error {
	err := daemon.Enforce(ctx, p)
	last := daemon.FleetPolicy()
	if err == nil || last == nil || last.IsSameOffer(p) {
		return err
	}
	kept := *last
	kept.Learned = p.Learned
	kept.Blocks = p.Blocks
	kept.BlocksSerial = p.BlocksSerial
	if diff.SameAdditions(last, &kept) {
		return err
	}
	_ = daemon.Enforce(ctx, &kept) // The daemon's status says how it went.
	return daemon.Enforce(ctx, p)  // It stays on offer, in case the bridge is mended.
}

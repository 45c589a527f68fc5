package fleet

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/ovsfw/ovsfw/firewall"
	"github.com/ovsfw/ovsfw/firewall/policy"
	"github.com/ovsfw/ovsfw/firewall/policy/diff"
)

// A push uploads the policy in chunks, which mean nothing yet, and then swaps the manifest, which is one key. So hosts
// see the old policy or the new one, whenever the pusher dies. With canaries there are two swaps:
//
// 	current ──swap──▶ on trial at the canaries ──they stay healthy: swap──▶ current everywhere
// 	                            └──they fail, or Ctrl-C: swap──▶ as before
//
// Each swap raises the serial, and a host never goes to a lower one.

// Rollout says how a policy is to reach the hosts.
type Rollout struct {
	// Wait asks for every live host's word that it enforces the policy.
	Wait bool
	// Timeout bounds each wait for hosts.
	Timeout time.Duration
	// Canaries get the policy first, and must stay healthy with it for CanaryTime.
	Canaries   []string
	CanaryTime time.Duration
	// ConfirmWithin, unless 0, makes the push a [Trial].
	ConfirmWithin time.Duration

	// Expect, unless empty, must begin the digest of the policy in force.
	Expect string
	// DryRun works out the changes, and writes nothing.
	DryRun bool
	// ListsOnly takes only the content of its lists from the policy that is pushed.
	ListsOnly bool
	// User and Note go into the history.
	User, Note string
}

// Published is what a push or a rollback has done.
type Published struct {
	Policy string `json:"policy"`
	Serial uint64 `json:"serial"`
	// Replaces is the policy that was in force before, and Changes are against that.
	Replaces string        `json:"replaces,omitempty"`
	Changes  []diff.Change `json:"changes"`
	DryRun   bool          `json:"dry_run,omitempty"`
	// ConfirmBy is zero unless the policy is on trial.
	ConfirmBy time.Time `json:"confirm_by,omitzero"`
	// Enforcing are the hosts that were waited for.
	Enforcing []string `json:"enforcing"`
	Warnings  []string `json:"warnings"`
}

var errOtherPush = errors.New(`another push came first, and this one changed nothing; see "fwctl fleet status"`)

// A push has the fleet's lock. The manifest would be safe without it, but not the chunks that one
// push has uploaded while another tidies up, nor a canary from being overtaken.
type push struct {
	*Admin
	Rollout
	// manifest is empty if none has been published. Revision is that of its key.
	manifest manifest
	revision int64
	hosts    []*Host
	// inForce is the policy that the hosts had when the push began, or nil. Changes are against that.
	inForce  *policy.Policy
	replaces string
	changes  []diff.Change
	warnings []string
}

// Push publishes a policy that has been checked. It returns a result whenever every host is to
// enforce the policy, even with an error that says that some do not.
func (a *Admin) Push(ctx context.Context, p *policy.Policy, rollout Rollout) (*Published, error) {
	return a.publish(ctx, rollout, func(push *push) error { return push.push(ctx, p.WithListsAsWritten()) })
}

func (p *push) push(ctx context.Context, next *policy.Policy) error {
	if err := cmp.Or(p.checkTrial(), p.checkCanaries(p.Canaries)); err != nil {
		return err
	}
	switch {
	case p.ListsOnly && p.inForce == nil:
		return Refusal("the fleet has no policy whose lists could be refreshed")
	case p.ListsOnly && !next.HasTheListsOf(p.inForce), p.ListsOnly && !p.inForce.HasLists():
		return Refusal("the fleet's policy does not name the same lists as this one; push the whole policy first")
	case p.ListsOnly:
		next = p.inForce.WithVeryListsOf(next)
		if err := checkWithNewLists(next); err != nil {
			return Refusal("with these lists, the fleet's policy would be wrong: " + err.Error())
		}
	case next.LooksCutShort(p.manifest.Current.Ports):
		return Refusal("the policy " + policy.ErrCutShort.Error())
	}
	if err := p.checkHosts(p.inForce, next); err != nil {
		return err
	}
	version, err := p.store(ctx, next)
	if err != nil {
		return err
	}
	if len(p.Canaries) > 0 && !p.DryRun {
		if err := p.tryOnCanaries(ctx, version); err != nil {
			return err
		}
	}
	switch {
	case p.ConfirmWithin > 0 && version.Digest != p.manifest.Current.Digest:
		trial := p.manifest.refreshedTo(p.manifest.Current)
		trial.Trial = &Trial{version, time.Now().Add(p.ConfirmWithin).UTC().Truncate(time.Millisecond)}
		return p.commit(ctx, trial, "trial")
	case p.inForce != nil && len(p.changes) == 0:
		return p.commit(ctx, p.manifest.refreshedTo(version), "push")
	case differOnlyInListed(p.inForce, next):
		return p.commit(ctx, p.manifest.refreshedTo(version), "lists")
	}
	return p.commit(ctx, p.manifest.with(version), "push")
}

// differOnlyInListed reports whether at most the content of lists differs. The first may be nil.
func differOnlyInListed(before, after *policy.Policy) bool {
	return before != nil && diff.Same(before.WithVeryListsOf(after), after)
}

// checkWithNewLists is for a policy that no file has had in this form, and whose tests have not run on it.
func checkWithNewLists(p *policy.Policy) error {
	asker := policy.NewAsker(p.WithoutExpired(time.Now()))
	for i, test := range p.Tests {
		if err := asker.Run(test); err != nil && !errors.Is(err, policy.ErrVacuous) {
			return fmt.Errorf("its test %d fails: %w", i+1, err)
		}
	}
	return firewall.Check(p, true)
}

// store notes the changes, and uploads the policy unless there are none. So the same policy adds no step to roll back.
func (p *push) store(ctx context.Context, next *policy.Policy) (Version, error) {
	p.changes = diff.Changes(p.inForce, next, diff.ForPush)
	if p.inForce != nil && len(p.changes) == 0 && p.inForce.HasTheListsOf(next) {
		return p.manifest.inForce(), nil
	}
	version, packed, err := pack(next)
	if err != nil || p.DryRun {
		return version, err
	}
	if err := p.upload(ctx, version, packed); err != nil {
		return version, fmt.Errorf("nothing was published: %w", err)
	}
	return version, nil
}

// checkTrial keeps a push that knows nothing of a trial, such as cron's, from confirming it.
func (p *push) checkTrial() error {
	switch {
	case p.ConfirmWithin == 0 && p.manifest.isOnTrial(time.Now()):
		return fmt.Errorf(`policy %s is on trial, so nothing was published; run "fwctl fleet confirm" or "fwctl fleet rollback" first`, p.manifest.Trial.Name())
	case p.ConfirmWithin == 0:
		return nil
	case p.manifest.Serial == 0:
		return Refusal("the fleet has no policy to go back to; push the first one without --confirm-within")
	}
	return refuseHostsWithout(p.hosts, "confirm_by", "a policy on trial")
}

// Confirm keeps the policy that is on trial. It returns as [Admin.Push] does.
func (a *Admin) Confirm(ctx context.Context, rollout Rollout) (*Published, error) {
	return a.publish(ctx, rollout, func(push *push) error {
		switch trial := push.manifest.Trial; {
		case trial == nil:
			return errors.New("no policy awaits confirmation")
		case !push.manifest.isOnTrial(time.Now()):
			return fmt.Errorf("policy %s went back at %s; push it again", trial.Name(), trial.Until.Format(time.RFC3339))
		}
		next := push.manifest.with(push.manifest.Trial.Version)
		if before, err := a.download(ctx, push.manifest.Current); err == nil && push.inForce != nil && differOnlyInListed(before, push.inForce) {
			next = push.manifest.refreshedTo(next.Current)
		}
		return push.commit(ctx, next, "confirm")
	})
}

// Rollback publishes the policy before the current one, which it forgets. Its lists keep their present content,
// as on one host. It returns as [Admin.Push] does.
func (a *Admin) Rollback(ctx context.Context, rollout Rollout) (*Published, error) {
	return a.publish(ctx, rollout, func(push *push) error {
		before, exists := push.manifest.rolledBack()
		if !exists {
			return errors.New("the fleet has no earlier policy")
		}
		stored, err := a.download(ctx, before.Current)
		if err != nil {
			return err
		}
		earlier := stored
		if push.inForce != nil && push.manifest.Trial == nil { // A trial's lists go with it.
			earlier = stored.WithVeryListsOf(push.inForce)
		}
		if err := refuseUnreadable(push.hosts, earlier); err != nil {
			return err
		}
		if diff.Same(stored, earlier) {
			push.changes = diff.Changes(push.inForce, earlier, diff.ForPush)
		} else if before.Current, err = push.store(ctx, earlier); err != nil {
			return err
		}
		return push.commit(ctx, before, "rollback")
	})
}

func (p *push) checkCanaries(ids []string) error {
	if len(ids) > 0 && p.manifest.Serial == 0 {
		return Refusal("the fleet has no policy that a canary could go back to; push the first one without --canary")
	}
	for _, id := range ids {
		i := slices.IndexFunc(p.hosts, func(host *Host) bool { return host.ID == id })
		switch {
		case i < 0:
			return Refusal(fmt.Sprintf(`--canary: the fleet has no host %.200q; "fwctl fleet status" lists them`, id))
		case !p.hosts[i].Live:
			return fmt.Errorf("canary %s is gone, so nothing was published", id)
		case p.hosts[i].Serial > p.manifest.Serial:
			return Refusal(fmt.Sprintf("canary %s has a newer policy than etcd, and could not go back to it; push without --canary", id))
		}
	}
	return nil
}

// tryOnCanaries withdraws the version unless all is well, and does so after Ctrl-C too.
func (p *push) tryOnCanaries(ctx context.Context, version Version) error {
	trial := p.manifest.refreshedTo(p.manifest.Current)
	trial.Canary = &Canary{version, p.Canaries}
	if err := p.commit(ctx, trial, "canary"); err != nil {
		return err
	}
	_, failure := p.await(ctx, p.manifest.Serial, p.Canaries, p.Timeout, p.CanaryTime)
	if failure == nil {
		return nil
	}
	before, _ := p.manifest.rolledBack()
	if err := p.commit(ctx, before, "withdrawal"); err != nil {
		return fmt.Errorf("%w\nthe canaries may still have the policy, which \"fwctl fleet rollback\" withdraws: %w", failure, err)
	}
	// A script that goes on from here should find the canaries as they were. What else ails them has been said.
	_, _ = p.await(ctx, p.manifest.Serial, p.Canaries, min(p.Timeout, electionTime), 0)
	return fmt.Errorf("%w\nthe policy was withdrawn, and no other host has had it", failure)
}

package fleet

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	etcd "go.etcd.io/etcd/client/v3"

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
}

// Published is what a push or a rollback has done.
type Published struct {
	Policy string `json:"policy"`
	Serial uint64 `json:"serial"`
	// Enforcing are the hosts that were waited for.
	Enforcing []string `json:"enforcing"`
	Warnings  []string `json:"warnings"`
}

var errOtherPush = errors.New(`another push came first, and this one changed nothing; see "fwctl fleet status"`)

// A push has the fleet's lock. The manifest would be safe without it, but not the chunks that one
// push has uploaded while another tidies up, nor a canary from being overtaken.
type push struct {
	*Admin
	// manifest is empty if none has been published. Revision is that of its key.
	manifest manifest
	revision int64
	hosts    []*Host
	warnings []string
}

// Push publishes a policy that has been checked. It returns a result whenever every host is to
// enforce the policy, even with an error that says that some do not.
func (a *Admin) Push(ctx context.Context, p *policy.Policy, rollout Rollout) (*Published, error) {
	version, packed, err := pack(p)
	if err != nil {
		return nil, err
	}
	return a.publish(ctx, rollout, func(push *push) error {
		if p.LooksCutShort(push.manifest.Current.Ports) {
			return Refusal("the policy " + policy.ErrCutShort.Error())
		}
		current, err := push.currentPolicy(ctx)
		if err != nil {
			return err
		}
		if err := push.checkHosts(current, p); err != nil {
			return err
		}
		if err := push.checkCanaries(rollout.Canaries); err != nil {
			return err
		}
		if current != nil && len(diff.Changes(current, p, diff.ForPush)) == 0 { // So it adds no step to roll back.
			version = push.manifest.Current
		} else if err := a.upload(ctx, version, packed); err != nil {
			return fmt.Errorf("nothing was published: %w", err)
		}
		if len(rollout.Canaries) > 0 {
			if err := push.tryOnCanaries(ctx, version, rollout); err != nil {
				return err
			}
		}
		return push.commit(ctx, push.manifest.with(version))
	})
}

// Rollback publishes the policy before the current one, which it forgets. It returns as [Admin.Push] does.
func (a *Admin) Rollback(ctx context.Context, rollout Rollout) (*Published, error) {
	return a.publish(ctx, rollout, func(push *push) error {
		before, exists := push.manifest.rolledBack()
		if !exists {
			return errors.New("the fleet has no earlier policy")
		}
		earlier, err := a.download(ctx, before.Current)
		if err != nil {
			return err
		}
		if err := refuseUnreadable(push.hosts, earlier); err != nil {
			return err
		}
		return push.commit(ctx, before)
	})
}

func (a *Admin) publish(ctx context.Context, rollout Rollout, change func(*push) error) (*Published, error) {
	p := &push{Admin: a, warnings: []string{}}
	if err := p.underLock(ctx, change); err != nil {
		return nil, err
	}
	result := &Published{Policy: p.manifest.Current.Name(), Serial: p.manifest.Serial, Enforcing: []string{}, Warnings: p.warnings}
	if !rollout.Wait {
		return result, nil
	}
	progress, err := a.await(ctx, p.manifest.Serial, nil, rollout.Timeout, 0)
	result.Enforcing = append(result.Enforcing, progress.enforcing...)
	for _, host := range progress.gone {
		result.Warnings = append(result.Warnings, fmt.Sprintf("host %s is gone, and gets the policy when it is back", host))
	}
	if err == nil && len(progress.enforcing) == 0 {
		err = errors.New("no host is live, so none is known to enforce the policy")
	}
	return result, err
}

func (p *push) underLock(ctx context.Context, change func(*push) error) (err error) {
	if p.lockLease, err = p.grantLease(ctx); err != nil {
		return err
	}
	defer func() {
		_, _ = p.Revoke(context.WithoutCancel(ctx), p.lockLease) // Or else it runs out.
		p.lockLease = 0
	}()
	lock := p.keys.pushLock()
	locked, err := p.Txn(ctx).If(unchanged(lock, 0)).Then(etcd.OpPut(lock, "", etcd.WithLease(p.lockLease))).Commit()
	if err != nil {
		return err
	}
	if !locked.Succeeded {
		return errOtherPush
	}
	if err := p.read(ctx); err != nil {
		return err
	}
	if err := change(p); err != nil {
		return err
	}
	if err := p.dropChunks(ctx, &p.manifest, p.holdsLock()); err != nil {
		p.warnings = append(p.warnings, fmt.Sprintf("old policies stay in etcd until the next push: %v", err))
	}
	return nil
}

// currentPolicy returns nil if there is none, or it is damaged. A push is the way to mend that.
func (p *push) currentPolicy(ctx context.Context) (*policy.Policy, error) {
	if p.manifest.Serial == 0 {
		return nil, nil
	}
	current, err := p.download(ctx, p.manifest.Current)
	if errors.Is(err, errDamaged) {
		return nil, nil
	}
	return current, err
}

func (p *push) holdsLock() etcd.Cmp {
	return etcd.Compare(etcd.LeaseValue(p.keys.pushLock()), "=", p.lockLease)
}

// read passes a manifest that is damaged, since a push is the way to mend it.
func (p *push) read(ctx context.Context) (err error) {
	var data []byte
	if data, p.revision, err = p.get(ctx, p.keys.manifest()); err != nil {
		return err
	}
	if p.revision != 0 {
		switch m, err := decodeManifest(data); {
		case errors.Is(err, errDamaged):
			p.warnings = append(p.warnings, fmt.Sprintf("%v; it is replaced, and earlier policies are lost", err))
		case err != nil:
			return err
		default:
			p.manifest = *m
		}
	}
	p.hosts, err = p.readHosts(ctx)
	return err
}

// commit gives next a serial above all that hosts have seen, whatever this machine's clock says.
func (p *push) commit(ctx context.Context, next manifest) error {
	now := time.Now()
	highest := p.manifest.Serial
	for _, host := range p.hosts {
		if isPlausible(host.Serial, now) {
			highest = max(highest, host.Serial)
		}
	}
	next.Format = format
	next.Serial = nextSerial(highest, now)
	revision, err := p.swap(ctx, p.keys.manifest(), encode(next), nil, unchanged(p.keys.manifest(), p.revision), p.holdsLock())
	if err != nil {
		return err
	}
	if revision == 0 {
		return errOtherPush
	}
	p.manifest = next
	p.revision = revision
	return nil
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
func (p *push) tryOnCanaries(ctx context.Context, version Version, rollout Rollout) error {
	trial := p.manifest
	trial.Canary = &Canary{version, rollout.Canaries}
	if err := p.commit(ctx, trial); err != nil {
		return err
	}
	_, failure := p.await(ctx, p.manifest.Serial, rollout.Canaries, rollout.Timeout, rollout.CanaryTime)
	if failure == nil {
		return nil
	}
	before, _ := p.manifest.rolledBack()
	if err := p.commit(ctx, before); err != nil {
		return fmt.Errorf("%w\nthe canaries may still have the policy, which \"fwctl fleet rollback\" withdraws: %w", failure, err)
	}
	// A script that goes on from here should find the canaries as they were. What else ails them has been said.
	_, _ = p.await(ctx, p.manifest.Serial, rollout.Canaries, min(rollout.Timeout, electionTime), 0)
	return fmt.Errorf("%w\nthe policy was withdrawn, and no other host has had it", failure)
}

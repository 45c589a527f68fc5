package fleet

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"strings"
	"time"

	etcd "go.etcd.io/etcd/client/v3"

	"github.com/ovsfw/ovsfw/firewall/policy"
	"github.com/ovsfw/ovsfw/firewall/policy/diff"
)

// publish is what a push, a confirmation and a rollback have in common: the lock, the reading, and the wait for the hosts.
func (a *Admin) publish(ctx context.Context, rollout Rollout, change func(*push) error) (*Published, error) {
	p := &push{Admin: a, Rollout: rollout, changes: []diff.Change{}, warnings: []string{}}
	readAndChange := func() error {
		if err := p.read(ctx); err != nil {
			return err
		}
		return change(p)
	}
	var err error
	if rollout.DryRun {
		err = readAndChange()
	} else {
		err = p.underLock(ctx, readAndChange)
	}
	if err != nil {
		return nil, err
	}
	version, confirmBy := p.manifest.versionFor("", time.Now())
	result := &Published{
		Policy: version.Name(), Serial: p.manifest.Serial, Replaces: p.replaces, Changes: p.changes, DryRun: rollout.DryRun,
		ConfirmBy: confirmBy, Enforcing: []string{}, Warnings: p.warnings,
	}
	if !rollout.Wait || rollout.DryRun {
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

func (p *push) underLock(ctx context.Context, change func() error) (err error) {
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
	if err := change(); err != nil {
		return err
	}
	if err := errors.Join(p.dropChunks(ctx, &p.manifest, p.holdsLock()), p.dropOldEvents(ctx)); err != nil {
		p.warnings = append(p.warnings, fmt.Sprintf("old policies stay in etcd until the next push: %v", err))
	}
	return nil
}

// policyInForce returns nil if there is none, or it is damaged. A push is the way to mend that.
func (p *push) policyInForce(ctx context.Context) (*policy.Policy, error) {
	if p.manifest.Serial == 0 {
		return nil, nil
	}
	current, err := p.download(ctx, p.manifest.inForce())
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
	p.replaces = p.manifest.inForce().Name()
	if !strings.HasPrefix(p.manifest.inForce().Digest, p.Expect) {
		return fmt.Errorf(`the fleet has policy %s, and not %s, so nothing was published; "fwctl fleet history" says who has pushed`, cmp.Or(p.replaces, "none"), p.Expect)
	}
	if p.inForce, err = p.policyInForce(ctx); err != nil {
		return err
	}
	p.hosts, err = p.readHosts(ctx)
	return err
}

// commit gives next a serial above all that hosts have seen, whatever this machine's clock says.
func (p *push) commit(ctx context.Context, next manifest, action string) error {
	if p.DryRun {
		p.manifest = next
		return nil
	}
	now := time.Now()
	highest := p.manifest.Serial
	for _, host := range p.hosts {
		if isPlausible(host.Serial, now) {
			highest = max(highest, host.Serial)
		}
	}
	next.Format = format
	if next.Trial != nil {
		next.Format = trialFormat
	}
	next.Serial = nextSerial(highest, now)
	revision, err := p.swap(ctx, p.keys.manifest(), encode(next), p.record(next, action, now), unchanged(p.keys.manifest(), p.revision), p.holdsLock())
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

// record returns the write that adds to the history. A push that changes nothing and says nothing, as cron's, needs none.
func (p *push) record(next manifest, action string, now time.Time) []etcd.Op {
	event := Event{Time: now.UTC().Truncate(time.Second), Action: action, Policy: next.inForce().Name(), Changes: len(p.changes), User: p.User, Note: p.Note}
	if next.Canary != nil {
		event.Policy = next.Canary.Name()
	}
	if action == "push" && event.Policy == p.replaces && p.Note == "" {
		return nil
	}
	return []etcd.Op{etcd.OpPut(p.keys.event(next.Serial), encode(event))}
}

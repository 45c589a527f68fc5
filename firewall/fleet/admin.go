package fleet

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"go.etcd.io/etcd/api/v3/v3rpc/rpctypes"
	etcd "go.etcd.io/etcd/client/v3"
)

// Admin is the side of a fleet that publishes and asks. It is not safe for concurrent use.
type Admin struct {
	cluster Cluster
	*conn
	// lockLease holds the lock on pushes, or is 0.
	lockLease etcd.LeaseID
}

// Refusal is for the user to mend. Nothing has been changed.
type Refusal string

func (r Refusal) Error() string { return string(r) }

// Open connects to etcd, and changes nothing.
func Open(ctx context.Context, cluster Cluster) (*Admin, error) {
	if err := cluster.Check(); err != nil {
		return nil, Refusal(err.Error())
	}
	opened, err := cluster.connect(ctx)
	if err != nil {
		return nil, err
	}
	return &Admin{cluster: cluster, conn: opened}, nil
}

// Close ends the connection.
func (a *Admin) Close() { a.close() }

// electionTime is more than etcd needs for a new leader, unless it has been tuned for a slow network.
const electionTime = 10 * time.Second

// reconnect moves to whichever member works now.
func (a *Admin) reconnect(ctx context.Context) error {
	for start := time.Now(); ; sleep(ctx, headStart) {
		opened, err := a.cluster.connect(ctx)
		if err == nil {
			a.close()
			a.conn = opened
			return a.keepAlive(a.lockLease)
		}
		if ctx.Err() != nil || time.Since(start) > electionTime {
			return err
		}
	}
}

// swap sets a key, with some other changes, if the conditions hold, and returns its new revision, or else 0.
// If the answer is lost, it asks another member what happened.
func (a *Admin) swap(ctx context.Context, key, value string, others []etcd.Op, conditions ...etcd.Cmp) (revision int64, err error) {
	ctx = context.WithoutCancel(ctx) // A write that has been sent cannot be called back, so its result must be told.
	try := func() (int64, error) {
		reply, err := a.Txn(ctx).If(conditions...).Then(append(slices.Clip(others), etcd.OpPut(key, value))...).Else(etcd.OpGet(key)).Commit()
		if err != nil {
			return 0, err
		}
		if reply.Succeeded {
			return reply.Header.Revision, nil
		}
		if found := reply.Responses[0].GetResponseRange().Kvs; len(found) == 1 && string(found[0].Value) == value {
			return found[0].ModRevision, nil
		}
		return 0, nil
	}
	revision, err = try()
	if errors.Is(err, rpctypes.ErrNoSpace) { // The write that fills etcd gets that answer, and has gone in.
		if found, revision, _ := a.get(ctx, key); string(found) == value {
			return revision, nil
		}
	}
	if err == nil || isDenied(err) {
		return revision, err
	}
	if err = a.reconnect(ctx); err == nil {
		revision, err = try()
	}
	if err != nil {
		return 0, fmt.Errorf("etcd did not confirm the change, which may yet take effect whole: %w", err)
	}
	return revision, nil
}

// isDenied reports whether a second try would meet the same answer.
func isDenied(err error) bool {
	return errors.Is(err, rpctypes.ErrPermissionDenied) || errors.Is(err, rpctypes.ErrNoSpace)
}

func unchanged(key string, revision int64) etcd.Cmp {
	return etcd.Compare(etcd.ModRevision(key), "=", revision)
}

// Forget deletes the records and the learned addresses of a host that has left for good.
func (a *Admin) Forget(ctx context.Context, host string) error {
	if err := CheckHostID(host); err != nil {
		return Refusal(err.Error())
	}
	reply, err := a.Txn(ctx).If(unchanged(a.keys.ofHost(host, aliveRecord), 0)).Then(
		etcd.OpDelete(a.keys.ofHost(host, ""), etcd.WithPrefix()), etcd.OpDelete(a.keys.claimsOf(host), etcd.WithPrefix()),
	).Commit()
	switch {
	case err != nil:
		return err
	case !reply.Succeeded:
		return Refusal(fmt.Sprintf("host %s is live; stop its daemon first", host))
	case reply.Responses[0].GetResponseDeleteRange().Deleted+reply.Responses[1].GetResponseDeleteRange().Deleted == 0:
		return Refusal(fmt.Sprintf("the fleet has no host %s", host))
	}
	return nil
}

func sleep(ctx context.Context, pause time.Duration) {
	select {
	case <-ctx.Done():
	case <-time.After(pause):
	}
}

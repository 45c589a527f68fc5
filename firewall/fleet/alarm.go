package fleet

import (
	"context"
	"errors"
	"fmt"

	"go.etcd.io/etcd/api/v3/etcdserverpb"
	"go.etcd.io/etcd/api/v3/v3rpc/rpctypes"
)

var errFull = errors.New(`etcd is full (alarm NOSPACE), and takes no write; run "etcdctl compact", "etcdctl defrag" and "etcdctl alarm disarm"`)

// WithMend adds to an error that comes from a full etcd what to do about it.
func WithMend(err error) error {
	if errors.Is(err, rpctypes.ErrNoSpace) {
		return errors.Join(err, errFull)
	}
	return err
}

// alarm returns etcd's, or nil. While one is raised, what hosts say of themselves may be old.
func (a *Admin) alarm(ctx context.Context) error {
	reply, err := a.AlarmList(ctx)
	if err != nil || len(reply.Alarms) == 0 { // Newer releases tell only root.
		return nil //nolint:nilerr // The rest of the status is still worth having.
	}
	if kind := reply.Alarms[0].Alarm; kind != etcdserverpb.AlarmType_NOSPACE {
		return fmt.Errorf(`etcd has raised the alarm %s; see "etcdctl alarm list"`, kind)
	}
	return errFull
}

package fleet

import (
	"context"
	"errors"
	"fmt"
	"math"
	"slices"
	"strconv"
	"time"

	"go.etcd.io/etcd/api/v3/etcdserverpb"
	"go.etcd.io/etcd/api/v3/mvccpb"
	etcd "go.etcd.io/etcd/client/v3"
	"google.golang.org/grpc"
)

const (
	// seenInterval is how exact the last contact of a host that is gone is. Each costs etcd a write.
	seenInterval = time.Minute
	// opsPerTxn is below etcd's default limit of 128.
	opsPerTxn = 100
)

var errTwin = errors.New("two daemons use this host ID; give each its own --host-id")

// A link is one unbroken time in which a host is in touch with one member. It starts with a full read,
// and is never resumed: the cluster that answers next may have been compacted, emptied or restored,
// and its revisions then mean something else.
type link struct {
	*conn
	*mirror
	self identity

	changes chan []*mvccpb.Event
	broken  chan error
	// written is the revision of the host's last claims, which the mirror has yet to reach.
	written int64

	etcdLease etcd.LeaseID
	// displaced is set while a younger daemon with the same ID is alive. This one then writes nothing in its name.
	displaced    bool
	reported     string
	reportedUses string
	seen         time.Time
}

// An identity is one run of a host's daemon.
type identity struct {
	host    string
	started time.Time
}

func (c Cluster) link(ctx context.Context, self identity) (*link, error) {
	opened, err := c.connect(ctx)
	if err != nil {
		return nil, err
	}
	l := &link{conn: opened, self: self, changes: make(chan []*mvccpb.Event, 256), broken: make(chan error, 1)}
	if l.mirror, err = opened.readShared(ctx); err != nil {
		opened.close()
		return nil, err
	}
	from := l.revision + 1
	go func() { l.broken <- l.watch(from) }()
	return l, nil
}

// watch uses etcd's stream itself, because the client's Watch resumes one that broke, and says nothing.
func (l *link) watch(from int64) error {
	ctx := etcd.WithRequireLeader(l.Ctx())
	prefix := l.keys.shared()
	stream, err := etcdserverpb.NewWatchClient(l.ActiveConnection()).Watch(ctx, grpc.MaxCallRecvMsgSize(math.MaxInt32))
	if err != nil {
		return err
	}
	err = stream.Send(&etcdserverpb.WatchRequest{RequestUnion: &etcdserverpb.WatchRequest_CreateRequest{
		CreateRequest: &etcdserverpb.WatchCreateRequest{Key: []byte(prefix), RangeEnd: []byte(etcd.GetPrefixRangeEnd(prefix)), StartRevision: from},
	}})
	if err != nil {
		return err
	}
	for {
		reply, err := stream.Recv()
		if err != nil {
			return err
		}
		if reply.Canceled || reply.CompactRevision != 0 {
			return fmt.Errorf("etcd ended the watch (compacted to %d) %s", reply.CompactRevision, reply.CancelReason)
		}
		select {
		case l.changes <- reply.Events:
		case <-ctx.Done():
			return ctx.Err()
		}
	}
}

// take brings the mirror up to date with the events, and with all that have come since.
func (l *link) take(events []*mvccpb.Event) {
	for waiting := len(l.changes); ; waiting-- {
		for _, event := range events {
			if event.Type == etcd.EventTypeDelete {
				l.delete(string(event.Kv.Key))
			} else {
				l.put(event.Kv)
			}
			l.revision = event.Kv.ModRevision
		}
		if waiting == 0 {
			return
		}
		events = <-l.changes
	}
}

func (l *link) key(record string) string { return l.keys.ofHost(l.self.host, record) }

// beat proves that the member has a quorum, which a silent watch does not, and that the host counts
// as live. It mends the host's records if they have run out or been deleted.
func (l *link) beat(ctx context.Context, report string) error {
	reply, err := l.Get(ctx, l.key(aliveRecord))
	if err != nil {
		return err
	}
	var holderStarted int64
	if len(reply.Kvs) == 1 {
		if l.etcdLease != 0 && etcd.LeaseID(reply.Kvs[0].Lease) == l.etcdLease {
			return l.writeReport(ctx, report)
		}
		if reply.Kvs[0].Lease != 0 {
			holderStarted, _ = strconv.ParseInt(string(reply.Kvs[0].Value), 10, 64) // A damaged record is taken over.
		}
	}
	displaced := holderStarted > l.self.started.UnixNano()
	if displaced && l.displaced {
		return nil
	}
	if l.etcdLease != 0 {
		_, _ = l.Revoke(ctx, l.etcdLease) // It may have run out.
	}
	if l.etcdLease, err = l.grantLease(ctx); err != nil {
		return err
	}
	l.displaced = displaced
	if displaced {
		_, err = l.Put(ctx, l.key(twinRecord), "", etcd.WithLease(l.etcdLease))
		return err
	}
	l.reported = report
	l.reportedUses = ""
	l.seen = time.Now()
	_, err = l.Txn(ctx).Then(
		etcd.OpPut(l.key(aliveRecord), fmt.Sprint(l.self.started.UnixNano()), etcd.WithLease(l.etcdLease)),
		etcd.OpPut(l.key(reportRecord), report), l.putSeen(),
	).Commit()
	return err
}

func (l *link) putSeen() etcd.Op {
	return etcd.OpPut(l.key(seenRecord), time.Now().UTC().Format(time.RFC3339))
}

// writeReport writes the report if it is new. At intervals it also mends one that someone has damaged.
func (l *link) writeReport(ctx context.Context, report string) error {
	if l.etcdLease == 0 || l.displaced || report == l.reported && time.Since(l.seen) < seenInterval {
		return nil
	}
	l.reported = report
	l.seen = time.Now()
	key := l.key(reportRecord)
	_, err := l.Txn(ctx).If(etcd.Compare(etcd.Value(key), "=", report)).
		Then(l.putSeen()).Else(l.putSeen(), etcd.OpPut(key, report)).Commit()
	return err
}

// mayClaim reports whether the mirror shows all of the host's own writes.
func (l *link) mayClaim() bool { return l.etcdLease != 0 && !l.displaced && l.revision >= l.written }

func (l *link) writeClaims(ctx context.Context, edits claimEdits) error {
	var ops []etcd.Op
	for _, at := range edits.withdraw {
		ops = append(ops, etcd.OpDelete(l.keys.claims()+at.String()))
	}
	for _, c := range edits.write {
		ops = append(ops, etcd.OpPut(l.keys.claims()+c.String(), encode(c)))
	}
	for batch := range slices.Chunk(ops, opsPerTxn) {
		reply, err := l.Txn(ctx).Then(batch...).Commit()
		if err != nil {
			return err
		}
		madeAnEvent := func(r *etcdserverpb.ResponseOp) bool {
			return r.GetResponsePut() != nil || r.GetResponseDeleteRange().GetDeleted() > 0
		}
		if slices.ContainsFunc(reply.Responses, madeAnEvent) {
			l.written = reply.Header.Revision
		}
	}
	return nil
}

// leave makes the host gone at once. If it fails, the lease does so a little later.
func (l *link) leave() {
	ctx, cancel := context.WithTimeout(context.Background(), time.Second)
	defer cancel()
	if l.etcdLease != 0 {
		_, _ = l.Do(ctx, l.putSeen())
		_, _ = l.Revoke(ctx, l.etcdLease)
	}
	l.close()
}

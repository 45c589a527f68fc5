package ctmark

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"slices"
	"time"

	"github.com/ti-mo/conntrack"
	"github.com/ti-mo/netfilter"
	"golang.org/x/sync/errgroup"
	"golang.org/x/sys/unix"
)

const kernelTimeout = 2 * time.Minute

type kernel struct{}

// Kernel returns the conntrack table of the caller's network namespace.
func Kernel() Table { return kernel{} }

// use runs work on a netlink socket that was just dialled, and closes it: at the end, or to stop
// the work when ctx ends.
func use(ctx context.Context, socket io.Closer, work func() error) error {
	defer socket.Close()
	ctx, cancel := context.WithTimeout(ctx, kernelTimeout)
	defer cancel()
	defer context.AfterFunc(ctx, func() { _ = socket.Close() })()
	err := work()
	if err != nil && ctx.Err() != nil {
		return ctx.Err()
	}
	return err
}

func explained(err error) error {
	switch {
	case errors.Is(err, fs.ErrPermission):
		return errors.New("permission denied on the kernel's conntrack table; run as root")
	case err != nil:
		return fmt.Errorf("kernel conntrack: %w", err)
	}
	return nil
}

func entryOf(f *conntrack.Flow) Entry {
	ip := f.TupleOrig.IP
	proto := f.TupleOrig.Proto
	ended := f.ProtoInfo.TCP != nil && (f.ProtoInfo.TCP.State == tcpTimeWait || f.ProtoInfo.TCP.State == tcpClose)
	return Entry{
		Zone: f.Zone, Mark: f.Mark, Seconds: f.Timeout, Ended: ended, id: f.ID,
		State: stateOf(f), Started: max(f.Timestamp.Start.Unix(), 0), Bytes: f.CountersOrig.Bytes + f.CountersReply.Bytes,
		HasHelper: f.Helper.Name != "", ControlPorts: [2]uint16{f.TupleMaster.Proto.SourcePort, f.TupleMaster.Proto.DestinationPort},
		Tuple: Tuple{
			Protocol: proto.Protocol, Source: ip.SourceAddress, Destination: ip.DestinationAddress,
			SourcePort: proto.SourcePort, DestinationPort: proto.DestinationPort,
			ICMPID: proto.ICMPID, ICMPType: proto.ICMPType, ICMPCode: proto.ICMPCode,
		},
	}
}

// tcpStates are in the kernel's order.
var tcpStates = []string{"", "syn_sent", "syn_recv", "established", "fin_wait", "close_wait", "last_ack", "time_wait", "closed", "syn_sent"}

func stateOf(f *conntrack.Flow) string {
	switch tcp := f.ProtoInfo.TCP; {
	case tcp != nil && int(tcp.State) < len(tcpStates):
		return tcpStates[tcp.State]
	case f.Status.SeenReply():
		return "replied"
	}
	return "unreplied"
}

// query is what the library needs to find the entry again.
func (e Entry) query() conntrack.Flow {
	return conntrack.Flow{Zone: e.Zone, TupleOrig: conntrack.Tuple{
		IP: conntrack.IPTuple{SourceAddress: e.Source, DestinationAddress: e.Destination},
		Proto: conntrack.ProtoTuple{
			Protocol: e.Protocol, SourcePort: e.SourcePort, DestinationPort: e.DestinationPort,
			ICMPID: e.ICMPID, ICMPType: e.ICMPType, ICMPCode: e.ICMPCode,
		},
	}}
}

func (kernel) Walk(ctx context.Context, filter Filter, visit func(Entry)) error {
	return explained(streamTable(ctx, filter, func(f *conntrack.Flow) {
		if entry := entryOf(f); filter.admits(entry) {
			visit(entry)
		}
	}))
}

func (kernel) unmark(ctx context.Context, entries []Entry) ([]Action, error) {
	actions := slices.Repeat([]Action{Kept}, len(entries))
	return actions, editEach(ctx, len(entries), func(e *editor, i int) error {
		action, err := e.unmarkIfSame(entries[i])
		if err == nil {
			actions[i] = action
		}
		return err
	})
}

// editors work side by side, as each entry takes a round trip to the kernel or two.
const editors = 4

// editEach calls edit for each number below count.
func editEach(ctx context.Context, count int, edit func(e *editor, i int) error) error {
	group, ctx := errgroup.WithContext(ctx)
	share := count/editors + 1
	var dialErr error
	for first := 0; first < count && dialErr == nil; first += share {
		var e *editor
		// Another goroutine might be in another network namespace, so the sockets are opened here.
		e, dialErr = dialEditor()
		if dialErr != nil {
			break
		}
		group.Go(func() error {
			return use(ctx, e, func() (err error) {
				for i := first; i < min(first+share, count) && err == nil; i++ {
					err = edit(e, i)
				}
				return err
			})
		})
	}
	return explained(cmp.Or(group.Wait(), dialErr))
}

type editor struct {
	table    *conntrack.Conn
	requests *netfilter.Conn
}

func dialEditor() (*editor, error) {
	table, err := conntrack.Dial(nil)
	if err != nil {
		return nil, err
	}
	requests, err := netfilter.Dial(nil)
	if err != nil {
		return nil, errors.Join(err, table.Close())
	}
	return &editor{table, requests}, nil
}

func (e *editor) Close() error { return errors.Join(e.table.Close(), e.requests.Close()) }

// unmarkIfSame looks first. An update finds an entry by either of its tuples and ignores the ID, so
// it could hit a successor that runs the other way, and that nobody has judged.
func (e *editor) unmarkIfSame(entry Entry) (Action, error) {
	if entry.Protocol == 0 { // The library cannot ask for it. Under ovsfw its next packet heals it.
		return Kept, nil
	}
	found, err := e.table.Get(entry.query())
	if err == nil {
		if now := entryOf(&found); now.id != entry.id || now.Tuple != entry.Tuple || !now.Marked() {
			return Gone, nil
		}
		err = clearMark(e.requests, entry)
	}
	if errors.Is(err, unix.ENOENT) {
		return Gone, nil
	}
	return Cleared, err
}

func (k kernel) Empty(ctx context.Context, zones map[uint16]bool) error {
	if len(zones) == 0 {
		return nil
	}
	var entries []Entry
	if err := k.Walk(ctx, Filter{Zones: zones}, func(e Entry) { entries = append(entries, e) }); err != nil {
		return err
	}
	return explained(withRequests(ctx, func(requests *netfilter.Conn) error {
		for _, entry := range entries {
			if err := deleteByID(requests, entry); err != nil && !errors.Is(err, unix.ENOENT) {
				return err
			}
		}
		return nil
	}))
}

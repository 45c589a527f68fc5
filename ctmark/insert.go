package ctmark

import (
	"bytes"
	"context"
	"errors"
	"fmt"

	"github.com/ti-mo/conntrack"
	"golang.org/x/sys/unix"
)

// From linux/netfilter/nf_conntrack_tcp.h.
const (
	tcpEstablished = 3
	tcpTimeWait    = 7
	tcpClose       = 8
	// A flag and its mask: the window's scale was agreed elsewhere, so no sequence number is out of bounds.
	tcpBeLiberal = 0x0808
)

// leastSeconds gives a connection that was about to expire the time for its next packet.
const leastSeconds = 30

// icmpReplies has the type that answers each kind of request, in ICMP and then in ICMPv6.
var icmpReplies = map[uint8]uint8{8: 0, 13: 14, 15: 16, 17: 18, 128: 129, 139: 140}

func (kernel) Insert(ctx context.Context, entries []Entry) error {
	return editEach(ctx, len(entries), func(e *editor, i int) error { return e.insert(entries[i]) })
}

// insert tries a few times, as the connection's own packets make entries too.
func (e *editor) insert(entry Entry) error {
	for range 3 {
		if err := e.table.Create(entry.flow()); !errors.Is(err, unix.EEXIST) {
			return err
		}
		found, err := e.table.Get(entry.query())
		if err == nil {
			held := entryOf(&found)
			if held.Tuple != entry.Tuple || held.Mark != entry.Mark || held.Ended {
				err = deleteByID(e.requests, held)
			} else if err = e.prolong(held, entry); err == nil {
				return nil
			}
		}
		if err != nil && !errors.Is(err, unix.ENOENT) {
			return err
		}
	}
	return nil // The connection is alive, and tracked as its packets have it.
}

// prolong gives an entry as much time as a new one would have. A TCP connection that is opening or closing keeps its own.
func (e *editor) prolong(held, wanted Entry) error {
	update := held.query()
	update.Timeout = wanted.flow().Timeout
	if held.Protocol == unix.IPPROTO_TCP && held.State != tcpStates[tcpEstablished] || held.Seconds >= update.Timeout {
		return nil
	}
	return e.table.Update(update)
}

// flow is the entry as a connection that has been answered.
func (e Entry) flow() conntrack.Flow {
	f := e.query()
	reply := Entry{Tuple: e.Reversed()}
	reply.ICMPType = icmpReplies[e.ICMPType]
	f.TupleReply = reply.query().TupleOrig
	f.Mark = e.Mark
	f.Timeout = max(e.Seconds, leastSeconds)
	f.Status = conntrack.StatusConfirmed | conntrack.StatusSeenReply | conntrack.StatusAssured
	if e.Protocol == unix.IPPROTO_TCP {
		f.ProtoInfo.TCP = &conntrack.ProtoInfoTCP{State: tcpEstablished, OriginalFlags: tcpBeLiberal, ReplyFlags: tcpBeLiberal}
	}
	return f
}

// Insert passes a first packet of each connection through conntrack, and sends it nowhere.
func (u userspace) Insert(ctx context.Context, entries []Entry) error {
	var packets bytes.Buffer
	for _, entry := range entries {
		if entry.Protocol == unix.IPPROTO_TCP {
			continue
		}
		if err := entry.writePacketOut(&packets, fmt.Sprintf("force,exec(set_field:%#x->ct_mark)", entry.Mark)); err != nil {
			return err
		}
	}
	if packets.Len() == 0 {
		return nil
	}
	_, err := u.OFCtl(ctx, packets.Bytes(), "bundle")
	return err
}

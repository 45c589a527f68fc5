package openflow

import (
	"bufio"
	"context"
	"errors"
	"fmt"
	"io"
	"time"

	"github.com/ovsfw/ovsfw/firewall/flow"
	"github.com/ovsfw/ovsfw/firewall/socket"
)

// OpenFlow 1.4 shows every flow as it is, where 1.0 leaves out the instructions that it lacks.
const (
	openFlow14 = 5

	typeMultipartRequest = 18
	typeMultipartReply   = 19
	multipartFlows       = 1
	multipartHeaderSize  = 8
	moreFollows          = 1
)

// CountFlows returns how many flows the bridge has. It costs the same for any number.
func (s *Session) CountFlows(ctx context.Context) (int, error) {
	const statsTables, statsHeaderSize, tableSize, activeOffset = 3, 4, 64, 44
	replies, err := s.ask(ctx, message{typeStatsRequest, pack(statsRequest{Kind: statsTables})})
	count := 0
	for _, reply := range replies {
		for at := statsHeaderSize; at+tableSize <= len(reply.body); at += tableSize {
			count += int(wire.Uint32(reply.body[at+activeOffset:]))
		}
	}
	return count, err
}

// AllTables stands for every table in [Session.EachFlow].
const AllTables = 0xff

// Outline returns the [flow.Wire.Outline] of each flow in the tables.
func (s *Session) Outline(ctx context.Context, tables ...uint8) (flows []flow.Flow, err error) {
	for _, table := range tables {
		if err := s.EachFlow(ctx, table, func(w *flow.Wire) { flows = append(flows, w.Outline()) }); err != nil {
			return nil, err
		}
	}
	return flows, nil
}

// EachFlow visits a table's flows as they were at one moment. Each is good only during its visit.
func (s *Session) EachFlow(ctx context.Context, table uint8, visit func(*flow.Wire)) error {
	conn, err := socket.Dial(ctx, s.path, "ovs-vswitchd")
	if err != nil {
		return err
	}
	defer conn.Close()
	defer context.AfterFunc(ctx, func() { _ = conn.Close() })()
	request := pack(flowsRequest{multipartRequest: multipartRequest{Kind: multipartFlows}, Table: table, OutPort: anyPort, OutGroup: anyGroup, Match: matchAll})
	if err = conn.SetDeadline(time.Now().Add(socket.WorkTimeout)); err == nil {
		_, err = conn.Write(encode(openFlow14, 1, message{kind: typeHello}, message{typeMultipartRequest, request}))
	}
	if err == nil {
		err = readFlows(conn, visit)
	}
	if err != nil {
		return fmt.Errorf("cannot read the flows from ovs-vswitchd: %w", errors.Join(ctx.Err(), err))
	}
	return nil
}

func readFlows(conn io.Reader, visit func(*flow.Wire)) error {
	in := bufio.NewReader(conn)
	buffer := make([]byte, 1<<16)
	var f flow.Wire
	for {
		m, _, err := readMessage(in, buffer)
		switch {
		case err != nil:
			return err
		case m.kind == typeError:
			return fmt.Errorf("OpenFlow error %.4x", m.body)
		case m.kind != typeMultipartReply:
			continue
		case len(m.body) < multipartHeaderSize:
			return errMalformed
		}
		for rest := m.body[multipartHeaderSize:]; len(rest) > 0; visit(&f) {
			if rest, err = f.Decode(rest); err != nil {
				return err
			}
		}
		if wire.Uint16(m.body[2:])&moreFollows == 0 {
			return nil
		}
	}
}

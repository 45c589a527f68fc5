// Package migrate carries a VM's connections to another host: the file that holds them, its export and import,
// the directory through which it travels, and the hook by which libvirt sets all that off.
package migrate

import (
	"bufio"
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"hash/crc32"
	"io"
	"net/netip"
	"slices"

	"github.com/ovsfw/ovsfw/ctmark"
	"github.com/ovsfw/ovsfw/firewall/pipeline"
	"github.com/ovsfw/ovsfw/firewall/policy"
	"github.com/ovsfw/ovsfw/firewall/text"
)

// The file has one JSON object on a line: a header, the connections, and a trailer by which damage shows.

const (
	format  = "ovsfw-connections"
	version = 1

	maxConnections = 2_000_000
	maxLine        = 64 << 10
	// maxSeconds is the kernel's time-out for an established TCP connection.
	maxSeconds = 5 * 24 * 60 * 60
)

// Header says whose connections they are.
type Header struct {
	Format  string           `json:"format"`
	Version int              `json:"version"`
	Port    string           `json:"port"`
	MAC     policy.MAC       `json:"mac_address"`
	Learned []policy.Learned `json:"learned,omitempty"`
	// Resolved is what the host knew of the names that the port uses.
	Resolved []policy.Resolved `json:"resolved,omitempty"`
}

type connection struct {
	Protocol        uint8      `json:"protocol"`
	Source          netip.Addr `json:"source"`
	Destination     netip.Addr `json:"destination"`
	SourcePort      uint16     `json:"source_port,omitempty"`
	DestinationPort uint16     `json:"destination_port,omitempty"`
	ICMPID          uint16     `json:"icmp_id,omitempty"`
	ICMPType        uint8      `json:"icmp_type,omitempty"`
	ICMPCode        uint8      `json:"icmp_code,omitempty"`
	Seconds         uint32     `json:"seconds,omitempty"`
	// Unsure says that either side may have opened it.
	Unsure bool `json:"unsure,omitempty"`
}

type trailer struct {
	Count int `json:"count"`
	// CRC32 is that of the lines before, without their ends.
	CRC32 uint32 `json:"crc32"`
}

// Carries reports whether a connection can be moved. SCTP, DCCP and UDP-Lite have state, or ports, that
// the two datapaths do not agree on, and the kernel takes no entry for protocol 0.
func Carries(t ctmark.Tuple) bool {
	const dccp, udpLite = 33, 136
	switch t.Protocol {
	case 0, policy.SCTP, dccp, udpLite:
		return false
	case policy.ICMP, policy.ICMPv6:
		_, isRequest := policy.ICMPReply(t.Protocol, t.ICMPType)
		return isRequest && t.Source.Is4() == (t.Protocol == policy.ICMP)
	}
	return true
}

// Writer writes a file. An error shows at the end.
type Writer struct {
	out *bufio.Writer
	trailer
}

// NewWriter writes the header.
func NewWriter(out io.Writer, header Header) *Writer {
	w := &Writer{out: bufio.NewWriter(out)}
	header.Format = format
	header.Version = version
	w.line(header)
	return w
}

func (w *Writer) line(value any) {
	text, _ := json.Marshal(value) // It holds no type whose encoding can fail.
	w.CRC32 = crc32.Update(w.CRC32, crc32.IEEETable, text)
	_, _ = w.out.Write(append(text, '\n'))
}

// Add leaves out a connection that has ended, or cannot be moved. An import would not give a control
// connection its helper, and pick-up does.
func (w *Writer) Add(e ctmark.Entry) {
	if e.Ended || pipeline.IsHelped(e.Mark) || !Carries(e.Tuple) {
		return
	}
	w.Count++
	w.line(connection{
		e.Protocol, e.Source, e.Destination, e.SourcePort, e.DestinationPort, e.ICMPID, e.ICMPType, e.ICMPCode,
		e.Seconds, pipeline.IsUnsure(e.Mark),
	})
}

// Close writes the trailer, and returns the number of connections.
func (w *Writer) Close() (int, error) {
	w.line(w.trailer)
	return w.Count, w.out.Flush()
}

// File is what was read. Its entries have no zone yet.
type File struct {
	Header
	Entries []ctmark.Entry
}

// FileError says why a file is refused.
type FileError struct {
	Line  int
	Cause string
}

func (e *FileError) Error() string { return fmt.Sprintf("line %d: %s", e.Line, e.Cause) }

// ReadFile takes a file whole, or not at all.
func ReadFile(in io.Reader) (*File, error) {
	lines := bufio.NewScanner(text.NewReader(in))
	lines.Buffer(nil, maxLine)
	r := &reader{}
	number := 0
	for lines.Scan() {
		number++
		if err := r.take(bytes.TrimSpace(lines.Bytes())); err != nil {
			return nil, &FileError{number, err.Error()}
		}
	}
	switch err := lines.Err(); {
	case errors.Is(err, bufio.ErrTooLong):
		return nil, &FileError{number + 1, fmt.Sprintf("it is longer than %d KiB, so this is no file of connections", maxLine>>10)}
	case err != nil:
		return nil, err
	case r.Format == "":
		return nil, &FileError{1, "the file is empty"}
	case !r.ended:
		return nil, &FileError{number, "the file is cut short: its last line, with the count, is missing"}
	}
	return &r.File, nil
}

type reader struct {
	File
	sum   uint32
	ended bool
}

func (r *reader) take(line []byte) (err error) {
	switch {
	case len(line) == 0:
	case r.ended:
		err = errors.New("the file goes on after its last line")
	case r.Format == "":
		err = r.takeHeader(line)
	case bytes.HasPrefix(line, []byte(`{"count"`)):
		err = r.takeTrailer(line)
	default:
		err = r.takeConnection(line)
	}
	r.sum = crc32.Update(r.sum, crc32.IEEETable, line)
	return err
}

func (r *reader) takeHeader(line []byte) error {
	var kind struct {
		Format  string
		Version int
	}
	switch err := json.Unmarshal(line, &kind); {
	case err != nil || kind.Format != format:
		return errors.New(`this is not a file that "fwctl connections --export" wrote`)
	case kind.Version != version:
		return fmt.Errorf("the file has format version %d, and this fwctl reads version %d", kind.Version, version)
	}
	if err := json.Unmarshal(line, &r.Header); err != nil {
		return damaged(err)
	}
	if slices.ContainsFunc(r.Learned, func(l policy.Learned) bool { return l.MAC != r.MAC }) {
		return damaged(errors.New("it has a learned address of another port"))
	}
	return nil
}

func (r *reader) takeTrailer(line []byte) error {
	var t trailer
	switch err := json.Unmarshal(line, &t); {
	case err != nil:
		return damaged(err)
	case t.Count != len(r.Entries):
		return damaged(fmt.Errorf("it has %d connections, and was written with %d", len(r.Entries), t.Count))
	case t.CRC32 != r.sum:
		return damaged(errors.New("wrong checksum"))
	}
	r.ended = true
	return nil
}

func (r *reader) takeConnection(line []byte) error {
	var c connection
	if err := json.Unmarshal(line, &c); err != nil {
		return damaged(err)
	}
	entry := ctmark.Entry{Seconds: min(c.Seconds, maxSeconds), Tuple: ctmark.Tuple{
		Protocol: c.Protocol, Source: c.Source, Destination: c.Destination, SourcePort: c.SourcePort, DestinationPort: c.DestinationPort,
		ICMPID: c.ICMPID, ICMPType: c.ICMPType, ICMPCode: c.ICMPCode,
	}}
	if c.Unsure {
		entry.Mark = pipeline.UnsureMark
	}
	switch {
	case !c.Source.IsValid() || c.Source.BitLen() != c.Destination.BitLen() || c.Source.Zone()+c.Destination.Zone() != "":
		return damaged(errors.New("a connection needs two addresses of one IP version"))
	case !Carries(entry.Tuple):
		return damaged(fmt.Errorf("no such connection of protocol %d is ever exported", c.Protocol))
	case len(r.Entries) == maxConnections:
		return fmt.Errorf("the file has more than the limit of %d connections", maxConnections)
	}
	r.Entries = append(r.Entries, entry)
	return nil
}

func damaged(cause error) error {
	return fmt.Errorf("the file is damaged: %.200s", cause.Error())
}

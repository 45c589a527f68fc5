package ctmark

import (
	"net/netip"
	"strings"
)

// A session is what an FTP data connection has in common with its control connection in the
// userspace datapath, whose listing does not tie the two together.
type session struct {
	low, high netip.Addr
	protocol  uint8
	zone      uint16
	mark      uint32
}

func sessionOf(e Entry) session {
	if e.Destination.Less(e.Source) {
		e.Tuple = e.Reversed()
	}
	return session{e.Source, e.Destination, e.Protocol, e.Zone, e.Mark &^ invalid}
}

// ftpSessions returns the ports of the control connections in a listing. One that runs comes before one that has ended.
func ftpSessions(listing string) map[session][2]uint16 {
	sessions := map[session][2]uint16{}
	for line := range strings.Lines(listing) {
		if !strings.Contains(line, "helper=ftp") {
			continue
		}
		entry, err := parseEntry(strings.TrimSpace(line))
		if _, known := sessions[sessionOf(entry)]; err == nil && (!known || !entry.Ended) { // The walk reports a bad line.
			sessions[sessionOf(entry)] = [2]uint16{entry.SourcePort, entry.DestinationPort}
		}
	}
	return sessions
}

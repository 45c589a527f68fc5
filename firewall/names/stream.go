package names

import (
	"encoding/binary"
	"slices"
	"time"
)

// maxEarly is how many segments of a stream may wait for an earlier one.
const maxEarly = 32

// A stream is what a resolver sends in one TCP connection. It is followed from its SYN, because the VM chooses part of each
// answer, and could make that look like a message to whoever began in the middle.
type stream struct {
	// next is the sequence number of the first byte that has not come.
	next uint32
	// unread is the beginning of a message, with its length before it.
	unread []byte
	early  map[uint32][]byte
	used   time.Time
}

// add takes a segment, and returns the messages that it completes.
func (s *stream) add(sequence uint32, data []byte) (messages [][]byte) {
	const lengthSize, window = 2, 1 << 16
	if ahead := int32(sequence - s.next); ahead <= 0 {
		s.append(sequence, data)
	} else if ahead < window && len(data) > 0 && len(s.early) < maxEarly {
		s.early[sequence] = slices.Clone(data)
	}
	for moved := true; moved; {
		moved = false
		for sequence, data := range s.early {
			if int32(sequence-s.next) <= 0 {
				s.append(sequence, data)
				delete(s.early, sequence)
				moved = true
			}
		}
	}
	for len(s.unread) >= lengthSize {
		end := lengthSize + int(binary.BigEndian.Uint16(s.unread))
		if end > len(s.unread) {
			break
		}
		messages = append(messages, s.unread[lengthSize:end])
		s.unread = s.unread[end:]
	}
	return messages
}

// append takes what is new of a segment that leaves no gap.
func (s *stream) append(sequence uint32, data []byte) {
	if old := s.next - sequence; old < uint32(len(data)) {
		s.unread = append(s.unread, data[old:]...)
		s.next = sequence + uint32(len(data))
	}
}

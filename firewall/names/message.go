package names

import (
	"encoding/binary"
	"net/netip"
	"slices"
	"strings"
	"time"

	"github.com/miekg/dns"

	"github.com/ovsfw/ovsfw/firewall/policy"
)

const (
	// maxAliases is the longest chain of CNAMEs that is followed, and maxRecords the most of an answer that is read.
	maxAliases = 16
	maxRecords = 512
)

// A message is what matters of a question or of its answer.
type message struct {
	id       uint16
	name     string
	isAnswer bool
	// facts are what an answer says of the name, through its aliases. Records about other names are left out.
	facts []fact
}

// A fact is an address or an alias.
type fact struct {
	address netip.Addr
	alias   string
	ttl     time.Duration
}

// usualForm returns "" for a name that no pattern can have, such as one with a dot inside a label.
func usualForm(name string) string {
	if name = strings.ToLower(strings.TrimSuffix(name, ".")); policy.IsName(name) {
		return name
	}
	return ""
}

// readMessage takes only a plain query, or the answer that it has succeeded. It goes record by record, so that
// it can stop at maxRecords.
func readMessage(data []byte) (m message, ok bool) {
	const headerSize, typeSize, classSize = 12, 2, 2
	var header dns.Msg
	if len(data) < headerSize || header.Unpack(data[:headerSize]) != nil {
		return m, false
	}
	questions := binary.BigEndian.Uint16(data[4:])
	answers := int(binary.BigEndian.Uint16(data[6:]))
	name, offset, err := dns.UnpackDomainName(data, headerSize)
	m = message{id: header.Id, name: usualForm(name), isAnswer: header.Response}
	if err != nil || m.name == "" || questions != 1 || header.Opcode != dns.OpcodeQuery || header.Rcode != dns.RcodeSuccess {
		return m, false
	}
	offset += typeSize + classSize
	byOwner := map[string][]dns.RR{}
	for i := 0; i < min(answers, maxRecords) && m.isAnswer && offset < len(data); i++ {
		var record dns.RR
		if record, offset, err = dns.UnpackRR(data, offset); err != nil {
			break
		}
		if h := record.Header(); h.Class == dns.ClassINET {
			byOwner[usualForm(h.Name)] = append(byOwner[usualForm(h.Name)], record)
		}
	}
	m.facts = follow(m.name, byOwner)
	return m, true
}

func follow(name string, byOwner map[string][]dns.RR) (facts []fact) {
	for visited := []string{""}; len(visited) <= 1+maxAliases && !slices.Contains(visited, name); {
		visited = append(visited, name)
		next := ""
		for _, record := range byOwner[name] {
			f := fact{ttl: time.Duration(record.Header().Ttl) * time.Second}
			switch record := record.(type) {
			case *dns.A:
				f.address, _ = netip.AddrFromSlice(record.A.To4())
			case *dns.AAAA:
				f.address, _ = netip.AddrFromSlice(record.AAAA)
			case *dns.CNAME:
				f.alias = usualForm(record.Target)
				next = f.alias
			}
			// Resolvers that block a name answer with 0.0.0.0, or with the loopback address.
			if f.alias != "" || f.address.IsGlobalUnicast() && !f.address.Is4In6() || f.address.IsLinkLocalUnicast() {
				facts = append(facts, f)
			}
		}
		name = next
	}
	return facts
}

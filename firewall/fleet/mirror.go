package fleet

import (
	"net/netip"
	"strconv"
	"strings"

	"go.etcd.io/etcd/api/v3/mvccpb"

	"github.com/ovsfw/ovsfw/firewall/policy"
)

// A mirror is a copy of a fleet's shared keys, as they were at one revision.
type mirror struct {
	layout   keys
	revision int64

	// manifest is nil, and manifestErr says why, if there is none that can be read.
	manifest    *manifest
	manifestErr error
	blocks      storedBlocks
	claims      map[claimKey]claim
	// damaged has the host of each key that is not a claim, though it is among them.
	damaged map[string]string
}

func newMirror(k keys) *mirror {
	return &mirror{layout: k, manifestErr: errNoPolicy, claims: map[claimKey]claim{}, damaged: map[string]string{}}
}

// put skips a key that it does not know. A release that adds one which matters raises the format.
func (m *mirror) put(record *mvccpb.KeyValue) {
	key := string(record.Key)
	m.delete(key)
	switch at, isClaim := m.claimAt(key); {
	case key == m.layout.manifest():
		m.manifest, m.manifestErr = decodeManifest(record.Value)
	case strings.HasPrefix(key, m.layout.blocks()):
		m.blocks.put(m.layout, record)
	case isClaim:
		if c, valid := decodeClaim(at, record.Value); valid {
			c.created = record.CreateRevision
			m.claims[at] = c
		} else {
			m.damaged[key] = at.host
		}
	}
}

func (m *mirror) delete(key string) {
	switch at, isClaim := m.claimAt(key); {
	case key == m.layout.manifest():
		m.manifest = nil
		m.manifestErr = errNoPolicy
	case strings.HasPrefix(key, m.layout.blocks()):
		m.blocks.delete(m.layout, key)
	case isClaim:
		delete(m.claims, at)
		delete(m.damaged, key)
	}
}

func (m *mirror) claimAt(key string) (at claimKey, isClaim bool) {
	rest, isClaim := strings.CutPrefix(key, m.layout.claims())
	host, text, _ := strings.Cut(rest, "/")
	addressText, suffixText, _ := strings.Cut(text, "@")
	address, _ := netip.ParseAddr(addressText)
	suffix, _ := strconv.ParseUint(suffixText, 10, 16)
	if at = (claimKey{host, address, policy.VLAN(suffix)}); at.String() != rest {
		at = claimKey{host: host}
	}
	return at, isClaim
}

// Package state keeps a bridge's last good policy on disk, and the locks on the bridge.
package state

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"hash/crc32"
	"time"

	"github.com/ovsfw/ovsfw/firewall/policy"
)

// Source is the kind of place that a policy comes from.
type Source string

// The sources. The methods of [Record] say how they differ.
const (
	File    Source = "file"
	Neutron Source = "neutron"
	Driver  Source = "driver"
	Fleet   Source = "etcd"
)

// Record is a policy with the choices under which it was enforced.
type Record struct {
	Accepted      time.Time      `json:"accepted"`
	Source        Source         `json:"source"`
	CloseNewPorts bool           `json:"close_new_ports"`
	Cookie        uint64         `json:"cookie,string"`
	FirstZone     uint16         `json:"first_zone"`
	LastZone      uint16         `json:"last_zone"`
	Policy        *policy.Policy `json:"policy"`
	// RolledBackFrom, unless empty, identifies the source's policy that a rollback has replaced with this one.
	RolledBackFrom string `json:"rolled_back_from,omitempty"`
	Standing
}

// ErrNoPolicy says that a bridge has no record.
var ErrNoPolicy = errors.New("no policy has been applied to this bridge")

// With returns a record of the same choices for a policy that is accepted now.
func (r Record) With(p *policy.Policy) *Record {
	r.Accepted = time.Now().UTC()
	r.Policy = p
	return &r
}

// CoversAllPorts reports whether every VM on the bridge belongs in the policy. Nobody on this host
// can mend such a policy, so a fault in it closes the ports concerned, where a file would be refused.
func (r *Record) CoversAllPorts() bool { return r.Source == Neutron || r.Source == Driver }

// FollowsAgentsCookie reports whether the flows must carry the cookie of Neutron's agent, which
// deletes those of cookies that nobody has reserved.
func (r *Record) FollowsAgentsCookie() bool { return r.Cookie == 0 && r.Source != Driver }

// version is that of the format which is written. Each earlier one is the same with fewer fields.
const version = 3

// The checksum finds damage that leaves the JSON valid, such as one changed digit.
type envelope struct {
	Version int             `json:"version"`
	CRC32   uint32          `json:"crc32"`
	Record  json.RawMessage `json:"record"`
}

// Encode returns the record as it is stored.
func (r *Record) Encode() []byte {
	body, _ := json.Marshal(r) // It holds no type whose encoding can fail.
	return fmt.Appendf(nil, `{"version":%d,"crc32":%d,"record":%s}`+"\n", version, crc32.ChecksumIEEE(body), body)
}

// Decode reads a stored record, and checks it.
func Decode(data []byte) (*Record, error) {
	var stored envelope
	if err := json.Unmarshal(data, &stored); err != nil {
		return nil, fmt.Errorf("it is damaged: %w", err)
	}
	if stored.Version < 1 || stored.Version > version {
		return nil, fmt.Errorf("it has format version %d, and this fwctl reads versions 1 to %d", stored.Version, version)
	}
	var record Record
	if crc32.ChecksumIEEE(bytes.TrimSpace(stored.Record)) != stored.CRC32 {
		return nil, errors.New("it is damaged: wrong checksum")
	}
	decoder := json.NewDecoder(bytes.NewReader(stored.Record))
	decoder.DisallowUnknownFields() // To skip a field could turn a ban into a permission.
	if err := decoder.Decode(&record); err != nil {
		return nil, fmt.Errorf("a newer fwctl wrote it, or it is damaged: %w", err)
	}
	if record.Policy == nil || record.FirstZone >= record.LastZone {
		return nil, errors.New("it is incomplete")
	}
	return &record, record.Policy.Validate()
}

package fleet

import (
	"context"
	"encoding/json"
	"net/netip"
	"strings"
	"time"

	"go.etcd.io/etcd/api/v3/mvccpb"
	etcd "go.etcd.io/etcd/client/v3"

	"github.com/ovsfw/ovsfw/firewall/policy"
)

// Report is what a host says about itself. It decides nothing on other hosts, so fields that a later
// release adds are skipped.
type Report struct {
	Version string `json:"version"`
	// Format is the newest that the host reads, or 0 for format 1.
	Format int `json:"format,omitempty"`
	// Reads are the fields of a policy that it knows besides the common ones.
	Reads []string `json:"reads,omitempty"`
	// Serial is that of the manifest whose policy packets meet, and Policy the name of that policy.
	Serial uint64 `json:"serial"`
	Policy string `json:"policy"`
	// Refused is the serial of a manifest whose policy the host will not have, and Refusal is why.
	Refused  uint64   `json:"refused,omitempty"`
	Refusal  string   `json:"refusal,omitempty"`
	Problems []string `json:"problems"`
	Warnings []string `json:"warnings"`
	// Ports has the state of each port that is plugged, by name.
	Ports map[string]string `json:"ports"`
	// BlocksSerial is that of the last list of blocks that the host took. LostBlocks are the shared
	// blocks that it keeps though etcd has no word of them.
	BlocksSerial uint64         `json:"blocks_serial,omitempty"`
	LostBlocks   []netip.Prefix `json:"lost_blocks,omitempty"`
	// Lost are the same with their owners.
	Lost []policy.BlockID `json:"lost_block_owners,omitempty"`
}

// Host is what etcd knows of one.
type Host struct {
	ID string `json:"id"`
	// State is "ok", "behind", "ahead", "unhealthy" or "gone". Only [Admin.Status] sets it.
	State       string    `json:"state"`
	Live        bool      `json:"live"`
	LastContact time.Time `json:"last_contact,omitzero"`
	Report

	lease          etcd.LeaseID
	reported, twin bool
	packedUses     []byte
}

// readHosts returns them in the order of their keys.
func (c *conn) readHosts(ctx context.Context) ([]*Host, error) {
	hosts := []*Host{}
	_, err := c.walk(ctx, c.keys.hosts(), func(record *mvccpb.KeyValue) {
		id, name, _ := strings.Cut(strings.TrimPrefix(string(record.Key), c.keys.hosts()), "/")
		if CheckHostID(id) != nil || name == "" {
			return
		}
		if len(hosts) == 0 || hosts[len(hosts)-1].ID != id {
			hosts = append(hosts, &Host{ID: id})
		}
		hosts[len(hosts)-1].take(name, record)
	})
	for _, host := range hosts {
		if !host.reported {
			host.Report = Report{Problems: []string{"its report is missing or damaged"}, Warnings: []string{}}
		}
		if host.twin {
			host.Problems = append(host.Problems, errTwin.Error())
		}
	}
	return hosts, err
}

func (h *Host) take(name string, record *mvccpb.KeyValue) {
	switch name {
	case reportRecord:
		h.reported = json.Unmarshal(record.Value, &h.Report) == nil
	case aliveRecord:
		h.Live = record.Lease != 0
		h.lease = etcd.LeaseID(record.Lease)
	case seenRecord:
		h.LastContact, _ = time.Parse(time.RFC3339, string(record.Value)) // A damaged time is none.
	case twinRecord:
		h.twin = true
	case usesRecord:
		h.packedUses = record.Value
	}
}

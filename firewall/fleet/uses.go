package fleet

import (
	"bytes"
	"compress/gzip"
	"context"
	"encoding/json"
	"fmt"
	"io"
	"time"

	"github.com/ovsfw/ovsfw/firewall/state"
)

// UseResolution is how exact a fleet's times of use are. Each new one costs etcd a write.
const UseResolution = time.Hour

// maxUses bounds a host's record when it is unpacked. It has room for 100,000 rules.
const maxUses = 16 << 20

// packUses keeps the record small, because every wait for a push reads all that the hosts have written.
func packUses(uses state.Uses) string {
	rough := make(state.Uses, len(uses))
	for key, use := range uses {
		rough[key] = state.Use{Since: use.Since, Last: use.Last.Truncate(UseResolution)}
	}
	var packed bytes.Buffer
	writer := gzip.NewWriter(&packed)
	_, _ = io.WriteString(writer, encode(rough)) // A buffer takes everything.
	_ = writer.Close()
	return packed.String()
}

func unpackUses(packed []byte) (uses state.Uses, err error) {
	reader, err := gzip.NewReader(bytes.NewReader(packed))
	if err == nil {
		err = json.NewDecoder(io.LimitReader(reader, maxUses)).Decode(&uses)
	}
	return uses, err
}

// writeUses writes them if they are new. A record that etcd does not take is no reason to leave it.
func (l *link) writeUses(ctx context.Context, uses state.Uses) {
	if l.displaced || len(uses) == 0 {
		return
	}
	if packed := packUses(uses); packed != l.reportedUses {
		if _, err := l.Put(ctx, l.key(usesRecord), packed); err == nil {
			l.reportedUses = packed
		}
	}
}

// Uses sums up when each rule has last decided a packet, on any host. The warnings name the hosts that may know more.
func (a *Admin) Uses(ctx context.Context) (sum state.Uses, warnings []string, err error) {
	hosts, err := a.readHosts(ctx)
	sum = state.Uses{}
	for _, host := range hosts {
		uses, damage := unpackUses(host.packedUses)
		sum.Add(uses)
		switch {
		case damage != nil && len(host.Ports) > 0:
			warnings = append(warnings, fmt.Sprintf("host %s has not said which rules it uses, so one of these may be in use there", host.ID))
		case !host.Live:
			warnings = append(warnings, fmt.Sprintf("host %s is gone, and counts only up to its last contact", host.ID))
		}
	}
	return sum, abridge(warnings), err
}

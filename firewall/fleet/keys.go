// Package fleet carries one policy to many hosts through etcd: what an admin publishes, what each
// host follows, and what the hosts say back. docs/fleet.md has the keys and the reasons for them.
package fleet

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"net/url"
	"strings"
	"time"
	"unicode"
	"unicode/utf8"

	"github.com/ovsfw/ovsfw/firewall/policy"
)

// keys is a fleet's prefix, without a slash at its end.
type keys string

// Hosts watch everything under shared, and nothing else. So what only the admin reads is elsewhere.
func (k keys) shared() string       { return string(k) + "/shared/" }
func (k keys) manifest() string     { return k.shared() + "manifest" }
func (k keys) blocks() string       { return k.shared() + "blocks" }
func (k keys) blockEntries() string { return k.shared() + "blocks/" }
func (k keys) claims() string       { return k.shared() + "learned/" }

func (k keys) blockEntry(id policy.BlockID) string {
	if id.Port != "" {
		return k.blockEntries() + "port/" + url.PathEscape(id.Port)
	}
	key := k.blockEntries() + id.Prefix.String() + "/" + url.PathEscape(id.Owner)
	if id.Culprit.IsValid() {
		key += "/" + id.Culprit.String()
	}
	if id.Network != "" {
		key += "/on-" + string(id.Network)
	}
	return key
}

func (k keys) claimsOf(host string) string { return k.claims() + host + "/" }

func (k keys) policies() string { return string(k) + "/policies/" }
func (k keys) pushLock() string { return string(k) + "/push" }
func (k keys) history() string  { return string(k) + "/history/" }
func (k keys) hosts() string    { return string(k) + "/hosts/" }

func (k keys) chunk(digest string, n int) string {
	return fmt.Sprintf("%s%s/%03d", k.policies(), digest, n)
}

// The records that a host keeps about itself.
const (
	reportRecord = "report"
	// aliveRecord goes with the host's lease.
	aliveRecord = "alive"
	// seenRecord is the time of day, so that a host that is gone has a last contact.
	seenRecord = "seen"
	// twinRecord is from a second daemon with the same ID.
	twinRecord = "twin"
	// usesRecord says when the host's rules have last decided packets.
	usesRecord = "uses"
)

func (k keys) ofHost(host, record string) string { return k.hosts() + host + "/" + record }

const maxHostID = 200

// CheckHostID refuses what could not be one step of a key, or one item in a list of hosts.
func CheckHostID(id string) error {
	unfit := func(r rune) bool { return r == '/' || r == ',' || unicode.IsSpace(r) || !unicode.IsPrint(r) }
	if id == "" || len(id) > maxHostID || !utf8.ValidString(id) || strings.ContainsFunc(id, unfit) {
		return fmt.Errorf("%.64q is not a host ID, which has 1 to %d bytes and no slash, comma or space", id, maxHostID)
	}
	return nil
}

const (
	// format is that of the manifest. One with a trial has trialFormat, or an earlier release would take it for
	// damaged, and its next push would replace it.
	format      = 1
	trialFormat = 2
	// hostFormat is what a host says that it reads. Since 2 that includes blocks with a key each.
	hostFormat = 2
)

// decodeVersioned reads a record that has a "format".
func decodeVersioned(what string, data []byte, newest int, into any) error {
	var head struct {
		Format int `json:"format"`
	}
	err := json.Unmarshal(data, &head)
	switch {
	case err == nil && head.Format > newest:
		return fmt.Errorf("%s has format %d, and this fwctl reads format %d; upgrade it", what, head.Format, newest)
	case err != nil || head.Format < 1:
		return fmt.Errorf("%s is %w", what, errDamaged)
	}
	return decodeStrictly(what, data, into)
}

var errDamaged = errors.New("damaged")

// decodeStrictly refuses a field that it does not know: to skip one could turn a ban into a permission.
func decodeStrictly(what string, data []byte, into any) error {
	decoder := json.NewDecoder(bytes.NewReader(data))
	decoder.DisallowUnknownFields()
	if err := decoder.Decode(into); err != nil {
		return fmt.Errorf("%s has a newer format than this fwctl reads, or is %w: %.200s", what, errDamaged, err.Error())
	}
	return nil
}

// encode is for this package's records, which hold no type whose encoding can fail.
func encode(record any) string {
	data, _ := json.Marshal(record)
	return string(data)
}

// nextSerial follows the clock, so that serials go on rising in a cluster that has lost its past.
// etcd's own revisions start again there.
func nextSerial(previous uint64, now time.Time) uint64 {
	return max(previous+1, uint64(now.UnixMilli()))
}

// isPlausible keeps one damaged record from using up the serials.
func isPlausible(serial uint64, now time.Time) bool {
	return serial < uint64(now.AddDate(1, 0, 0).UnixMilli())
}

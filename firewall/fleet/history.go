package fleet

import (
	"context"
	"encoding/json"
	"fmt"
	"slices"
	"time"

	"go.etcd.io/etcd/api/v3/mvccpb"
	etcd "go.etcd.io/etcd/client/v3"
)

// keptEvents is how far back the history goes.
const keptEvents = 500

// MaxNote is the longest note, in bytes.
const MaxNote = 1000

// An Event is one change of the manifest. It is written in the same transaction, under a key of its own,
// because a host of an earlier release refuses a manifest with a field that it does not know.
type Event struct {
	Time time.Time `json:"time"`
	// Action is "push", "lists", "trial", "confirm", "canary", "withdrawal" or "rollback".
	Action string `json:"action"`
	// Policy is the name of the one that it put in force.
	Policy  string `json:"policy"`
	Changes int    `json:"changes"`
	User    string `json:"user"`
	Note    string `json:"note,omitempty"`
}

func (k keys) event(serial uint64) string { return fmt.Sprintf("%s%016d", k.history(), serial) }

// History lists the events, the newest first. It leaves out one that is damaged.
func (a *Admin) History(ctx context.Context) ([]Event, error) {
	events := []Event{}
	_, err := a.walk(ctx, a.keys.history(), func(record *mvccpb.KeyValue) {
		var event Event
		if json.Unmarshal(record.Value, &event) == nil {
			events = append(events, event)
		}
	})
	slices.Reverse(events)
	return events, err
}

func (a *Admin) dropOldEvents(ctx context.Context) error {
	var names []string
	_, err := a.walk(ctx, a.keys.history(), func(record *mvccpb.KeyValue) { names = append(names, string(record.Key)) }, etcd.WithKeysOnly())
	if surplus := len(names) - keptEvents; err == nil && surplus > 0 {
		_, err = a.Delete(ctx, names[0], etcd.WithRange(names[surplus]))
	}
	return err
}

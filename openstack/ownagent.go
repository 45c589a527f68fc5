package openstack

import (
	"context"
	"fmt"
	"log/slog"
	"net/http"
	"net/url"
	"regexp"
	"strings"
	"time"

	"github.com/gophercloud/gophercloud/v2"
)

// In watcher mode nothing of ovsfw's runs inside Neutron's agent, so the watcher looks after two things from outside.
//
// It writes the host's health into the agent's description, where the controller can see it.
//
// And it is on the message bus only while the agent is at work. A binding of ours keeps an exchange alive that would go
// with the last agent. If the operator has changed the exchanges' settings, no agent could then declare it, and none would
// start. An agent counts as down once it has left the bridge or Neutron calls it dead, and until Neutron hears of it again.

const (
	agentTick = time.Second
	// agentInterval is the time between requests while nothing changes, and agentRetry that while the agent is awaited.
	agentInterval, agentRetry = time.Minute, 5 * time.Second
	farewellTimeout           = 3 * time.Second
	// maxDescription is Neutron's limit, in characters.
	maxDescription = 255
)

type neutronAgent struct {
	ID          value `json:"id"`
	Alive       value `json:"alive"`
	Heartbeat   value `json:"heartbeat_timestamp"`
	Description value `json:"description"`
}

// An agentTender follows this host's agent. Its cloud is its own.
type agentTender struct {
	cloud *Cloud
	// host is the name under which Neutron knows this host.
	host   string
	log    *slog.Logger
	atWork *Gate
	// onBridge reports whether the agent is connected to the bridge.
	onBridge func() bool
	health   func() health

	// agent is the last that Neutron said, or nil.
	agent *neutronAgent
	// silentSince, unless empty, is the agent's last heartbeat before it left the bridge.
	silentSince value
	lastFailure string
}

func (t *agentTender) run(ctx context.Context) {
	var due time.Time
	var told health
	wasOnBridge := true
	for ; ctx.Err() == nil; sleep(ctx, agentTick) {
		now := t.health()
		onBridge := t.onBridge()
		if !onBridge {
			t.atWork.set(false)
		}
		if now.Healthy == told.Healthy && onBridge == wasOnBridge && time.Now().Before(due) {
			continue
		}
		told = now
		t.noteFailure(t.visit(ctx, now.tag()))
		if wasOnBridge && !onBridge && t.agent != nil {
			t.silentSince = t.agent.Heartbeat
		}
		wasOnBridge = onBridge
		isAwaited := t.agent != nil && (t.agent.Alive.isFalse() || t.agent.Heartbeat == t.silentSince && t.silentSince != "")
		t.atWork.set(onBridge && !isAwaited)
		due = time.Now().Add(jitter(agentInterval))
		if onBridge && isAwaited {
			due = time.Now().Add(agentRetry)
		}
	}
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), farewellTimeout)
	defer cancel()
	if t.agent != nil && ownTag.MatchString(string(t.agent.Description)) {
		t.noteFailure(t.visit(ctx, ""))
	}
}

func (t *agentTender) noteFailure(err error) {
	failure := ""
	if err != nil {
		failure = err.Error()
	}
	if failure != "" && failure != t.lastFailure {
		t.log.Warn("Neutron is not told this host's health", "error", err)
	}
	t.lastFailure = failure
}

// visit reads the agent, and puts a tag in the place of the last one in its description.
func (t *agentTender) visit(ctx context.Context, tag string) error {
	t.cloud.takeRotatedCredentials()
	if err := t.cloud.connect(ctx); err != nil {
		return err
	}
	query := url.Values{"host": {t.host}, "agent_type": {"Open vSwitch agent"}, "fields": {"id", "alive", "heartbeat_timestamp", "description"}}
	agents, _, err := listPages[neutronAgent](ctx, t.cloud, "agents", "agents", query)
	if err != nil {
		t.cloud.network = nil // The catalog may name a new endpoint by now.
		return err
	}
	if len(agents) == 0 {
		t.agent = nil
		return fmt.Errorf("it has no Open vSwitch agent on the host %q; give --neutron-host", t.host)
	}
	t.agent = &agents[0]
	description := retag(string(t.agent.Description), tag)
	if description == string(t.agent.Description) {
		return nil
	}
	body := map[string]any{"agent": map[string]string{"description": description}}
	options := &gophercloud.RequestOpts{OkCodes: []int{http.StatusOK}}
	//nolint:bodyclose // Gophercloud has closed it.
	if _, err := t.cloud.network.Put(ctx, t.cloud.network.ServiceURL("agents", url.PathEscape(string(t.agent.ID))), body, nil, options); err != nil {
		return describe("setting the agent's description", err)
	}
	t.agent.Description = value(description)
	return nil
}

var ownTag = regexp.MustCompile(`(?s) ?\[ovsfw [^]]*\]`)

func (h health) tag() string {
	if h.Healthy {
		return fmt.Sprintf("[ovsfw %s: healthy]", h.Version)
	}
	return fmt.Sprintf("[ovsfw %s: unhealthy: %s]", h.Version, strings.ReplaceAll(h.Problem, "]", ")"))
}

// retag keeps what the operator has written. Where there is no room beside that, the tag is cut short, or left out.
func retag(description, tag string) string {
	const shortestTag = 32
	description = strings.TrimSpace(ownTag.ReplaceAllString(description, ""))
	room := maxDescription - len([]rune(description)) - len(" ")
	switch {
	case len([]rune(tag)) <= room:
	case room >= shortestTag:
		tag = string([]rune(tag)[:room-1]) + "]"
	default:
		tag = ""
	}
	return strings.TrimSpace(description + " " + tag)
}

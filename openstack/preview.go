package openstack

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"os/exec"
	"slices"
	"strings"
	"time"

	"github.com/ovsfw/ovsfw/firewall/policy"
)

const previewTimeout = 2 * time.Minute

// PreviewCommand is the one that runs the driver's preview where the agent comes from a package.
func PreviewCommand(agentConfig []string) []string {
	return append([]string{"/usr/bin/python3", "-m", "ovsfw_neutron.preview"}, prefixed("--agent-config=", agentConfig)...)
}

func prefixed(prefix string, words []string) (all []string) {
	for _, word := range words {
		all = append(all, prefix+word)
	}
	return all
}

// Preview returns the policy that the driver would send for some ports. Its command asks Neutron over the
// message bus, as the agent does, so it needs no credentials.
func (d DriverSource) Preview(ctx context.Context, command, portIDs []string) (*policy.Policy, error) {
	ctx, cancel := context.WithTimeout(ctx, previewTimeout)
	defer cancel()
	output, err := exec.CommandContext(ctx, command[0], slices.Concat(command[1:], prefixed("--port=", portIDs))...).Output()
	if failure, ok := errors.AsType[*exec.ExitError](err); ok {
		lines := strings.Split(strings.TrimSpace(string(failure.Stderr)), "\n")
		return nil, fmt.Errorf("%s: %w: %.300s", command[0], err, lines[len(lines)-1])
	}
	if err != nil {
		return nil, err
	}
	var request syncRequest
	if err := json.Unmarshal(output, &request); err != nil {
		return nil, fmt.Errorf("%s did not print what the driver would send: %w", command[0], err)
	}
	return request.policy(d.Settings, nil, portIDs), nil
}

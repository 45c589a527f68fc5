package firewall

import (
	"context"
	"errors"
	"io/fs"
	"os"
	"slices"
	"strings"

	"github.com/ovsfw/ovsfw/firewall/flow"
	"github.com/ovsfw/ovsfw/firewall/pipeline"
	"github.com/ovsfw/ovsfw/firewall/plan"
)

// Bridges returns config for each bridge that ovsfw has written to with that state directory.
func Bridges(config Config) ([]Config, error) {
	files, err := os.ReadDir(config.StateDir)
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		return nil, err
	}
	var bridges []Config
	for _, file := range files {
		if name, isLock := strings.CutSuffix(file.Name(), ".lock"); isLock { // It outlasts the policy.
			config.Bridge = name
			bridges = append(bridges, config)
		}
	}
	return bridges, nil
}

// StandaloneBridges is [Bridges] without those whose policy is Neutron's.
func StandaloneBridges(config Config) ([]Config, error) {
	bridges, err := Bridges(config)
	return slices.DeleteFunc(bridges, func(bridge Config) bool {
		last, _ := bridge.Place().Store().Load() // Whoever needs the policy will meet the damage.
		return last != nil && last.CoversAllPorts()
	}), err
}

// Stranded reports whether the bridge forwards now, but would not after the switch's next start: its
// fail mode is secure, and neither ovsfw nor anyone else programs it.
func (h *Host) Stranded(ctx context.Context) (bool, error) {
	view, err := h.Bridge.View()
	if err != nil || !view.Secure || view.HasController {
		return false, err
	}
	flows, err := h.Bridge.Flows(ctx)
	flows = slices.DeleteFunc(flows, pipeline.IsTimed)
	plain := len(flows) == 1 && flows[0].Table == pipeline.TableEntry && flows[0].Match == flow.Any && flows[0].Actions == flow.Normal
	return plain, err
}

// Uninstall is [Host.Remove] for a host that will have no ovsfw: it also clears the fail mode of a
// bridge that would be [Host.Stranded]. It leaves a bridge of Neutron's agent alone, and then returns false.
func (h *Host) Uninstall(ctx context.Context) (removed bool, err error) {
	flows, err := h.Bridge.Flows(ctx)
	if err != nil || plan.NewSurvey(flows).Agent {
		return false, err
	}
	last, _ := h.Place.Store().Load() // Damaged state must not keep anyone from leaving.
	if _, err := h.Remove(ctx); err != nil {
		return false, err
	}
	view, err := h.Bridge.View()
	if err != nil {
		return true, err
	}
	stranded, err := h.Stranded(ctx)
	lostItsFlows := len(flows) == 0 && last != nil && view.Secure && !view.HasController
	if stranded || lostItsFlows {
		err = h.Bridge.ClearFailMode(ctx)
	}
	return true, err
}

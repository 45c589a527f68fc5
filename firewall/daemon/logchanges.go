package daemon

import (
	"log/slog"
	"slices"

	"github.com/ovsfw/ovsfw/firewall/policy"
	"github.com/ovsfw/ovsfw/firewall/state"
)

// logForgotten warns of the ports that a file has lost. A VM that is only restarting looks like one that is retired.
func logForgotten(log *slog.Logger, before, after *state.Record) {
	if before == nil || before.Policy == after.Policy || after.Source != state.File || after.Policy.SpeaksOfUnknownPorts() {
		return
	}
	named := map[policy.MAC]bool{}
	for _, port := range after.Policy.Ports {
		named[port.MAC] = true
	}
	for _, port := range before.Policy.Ports {
		if !port.Unfiltered && !named[port.MAC] {
			log.Warn("the policy no longer names a port; if its VM is plugged again, it is open", "port", port.Label())
		}
	}
}

// logAdditions tells of a rollback, and of the blocks and the learned addresses that have come or gone.
func logAdditions(log *slog.Logger, before, after *state.Record) {
	if before == nil || before == after {
		return
	}
	switch {
	case before.Trial == nil && after.Trial != nil:
		log.Warn("the policy is on trial", "until", after.Trial.Until)
	case before.Draft && after.RolledBackFrom == "":
		log.Warn("the policy in the file is in force again")
	case after.Draft:
	case after.RolledBackFrom != "" && (before.RolledBackFrom == "" || before.Restored != after.Restored):
		log.Warn("rolled back", "policy", after.Restored)
	case after.RolledBackFrom == "" && before.RolledBackFrom != "":
		log.Warn("the rollback has ended, and the source's policy is in force")
	}
	logNewBlocks(log, "unblocked", after.Policy, before.Policy)
	logNewBlocks(log, "blocked", before.Policy, after.Policy)
	logNewQuarantines(log, "released", after.Policy, before.Policy)
	logNewQuarantines(log, "quarantined", before.Policy, after.Policy)
	if !after.IsShared() { // Or else every host would tell of every VM.
		logNewAddresses(log, "forgot", after.Policy, before.Policy)
		logNewAddresses(log, "learned", before.Policy, after.Policy)
	}
}

func logNewBlocks(log *slog.Logger, message string, from, to *policy.Policy) {
	known := map[policy.BlockID]bool{}
	for _, block := range from.Blocks {
		known[policy.BlockID{Prefix: block.Prefix, Network: block.Network}] = true
	}
	for _, block := range to.Blocks {
		switch {
		case block.IsQuarantine(), known[policy.BlockID{Prefix: block.Prefix, Network: block.Network}]:
		case block.Network == "":
			log.Info(message, "address", policy.FormatPrefix(block.Prefix))
		default:
			log.Info(message, "address", policy.FormatPrefix(block.Prefix), "network", block.Network)
		}
	}
}

func logNewQuarantines(log *slog.Logger, message string, from, to *policy.Policy) {
	for _, block := range to.Blocks {
		if block.IsQuarantine() && !slices.ContainsFunc(from.Blocks, func(other policy.Block) bool { return other.Port == block.Port }) {
			log.Warn(message, "port", block.Label(to))
		}
	}
}

func logNewAddresses(log *slog.Logger, message string, from, to *policy.Policy) {
	known := map[policy.Learned]bool{}
	for _, l := range from.Learned {
		known[policy.Learned{MAC: l.MAC, Address: l.Address}] = true
	}
	for _, l := range to.Learned {
		if !known[policy.Learned{MAC: l.MAC, Address: l.Address}] {
			log.Info(message, "address", l.Address, "mac", l.MAC, "by", l.By)
		}
	}
}

package fleet

import (
	"errors"
	"maps"
	"slices"

	"github.com/ovsfw/ovsfw/firewall/plan"
	"github.com/ovsfw/ovsfw/firewall/policy"
)

// lookAtDaemon takes note of the daemon's claims, and brings the host's report up to date. Settled says
// that the daemon was at rest, so that all which was read belongs together.
func (f *follower) lookAtDaemon() (settled bool) {
	inForce := f.daemon.FleetPolicy()
	macs := f.daemon.PluggedMACs()
	here := daemonView{claims: f.daemon.Claims(), plugged: map[policy.MAC]bool{}}
	status := f.daemon.Status()
	nothingMoved := macs != nil && slices.Equal(macs, f.daemon.PluggedMACs())
	settled = !f.awaitingAnswer && status.Daemon.Settled && nothingMoved
	for _, mac := range macs {
		here.plugged[mac] = true
	}
	if nothingMoved && (!slices.Equal(here.claims, f.here.claims) || !maps.Equal(here.plugged, f.here.plugged)) {
		f.here = f.here.followedBy(here)
		f.hasNews = true
	}

	next := Report{
		Version: f.Version, Format: hostFormat, Reads: newerFields, Serial: f.report.Serial, Policy: f.report.Policy, Problems: abridge(status.Problems),
		Warnings: f.warnings(), Ports: map[string]string{}, BlocksSerial: f.blocks.serial, Lost: f.blocks.lost,
	}
	for _, id := range f.blocks.lost {
		if id.Prefix.IsValid() {
			next.LostBlocks = append(next.LostBlocks, id.Prefix)
		}
	}
	for _, port := range status.Ports {
		switch {
		case port.Interface == "":
		case port.Quarantined && port.Unnamed && port.State == plan.Closed:
			next.Ports[port.Name] = closedByQuarantine
		default:
			next.Ports[port.Name] = port.State
		}
	}
	if settled && inForce != nil { // Only now do packets meet it.
		next.Serial = inForce.Serial
		if next.Serial == f.serial() && f.digest != "" {
			next.Policy = shortDigest(f.digest)
		} else if next.Serial != f.report.Serial {
			next.Policy = ""
		}
	}
	next.Refused, next.Refusal = f.refusal(inForce, settled)
	f.report = next
	return settled
}

func (f *follower) warnings() []string {
	warnings := slices.Clone(f.refusedAddresses)
	for _, id := range f.blocks.lost {
		if id.Port != "" {
			warnings = append(warnings, "it keeps the quarantine of "+id.Subject()+", which etcd has lost; quarantine it again, or release it")
		} else {
			warnings = append(warnings, "it keeps the block of "+id.Subject()+", which etcd has lost; block it again, or unblock it")
		}
	}
	return abridge(warnings)
}

// refusal returns the serial of a manifest whose policy will not come into force by waiting, and why.
func (f *follower) refusal(inForce *policy.Policy, settled bool) (serial uint64, why string) {
	// Any other failure may be a switch that is away. It counts once the daemon has come to rest without the policy.
	refused := errors.As(f.lastAnswer, new(*plan.PolicyError)) || f.lastAnswer != nil && settled
	switch {
	case f.unreadable != 0 && f.policyFault != nil:
		return f.unreadable, f.policyFault.Error()
	case refused && !f.awaitingAnswer && f.offered != nil && (inForce == nil || inForce.Serial != f.offered.Serial):
		return f.offered.Serial, abridge([]string{f.lastAnswer.Error()})[0]
	}
	return 0, ""
}

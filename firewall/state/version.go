package state

import (
	"slices"

	"github.com/ovsfw/ovsfw/firewall/policy"
)

const newestVersion = 3

// version returns the oldest format that holds the whole record.
//
// A reader skips the fields that it does not know, and would take a drop rule for an allow. So whatever it
// does not know makes a version that it refuses. All else stays as it was, so that an admin who removes
// the newer keys can go back to an older fwctl.
func (r *Record) version() int {
	if r.Outdated || r.Policy != nil && needsVersion3(r.Policy) || r.Trial != nil && r.Trial.Back != nil && r.Trial.Back.version() == 3 {
		return 3
	}
	hasStanding := r.RolledBackFrom != "" || len(r.TemplateVMs) > 0 || r.Restored != 0 || r.Trial != nil
	if hasStanding || r.Source == Fleet || r.Policy != nil && needsVersion2(r.Policy) {
		return 2
	}
	return 1
}

func needsVersion3(p *policy.Policy) bool {
	return p.OpensUnknownPorts ||
		slices.ContainsFunc(p.Blocks, func(b policy.Block) bool { return b.Owner != "" || b.Culprit.IsValid() }) ||
		slices.ContainsFunc(p.Ports, func(port policy.Port) bool { return port.Kept }) ||
		slices.ContainsFunc(p.SecurityGroups, func(g policy.SecurityGroup) bool { return g.Kept }) ||
		slices.ContainsFunc(p.AddressGroups, func(g policy.AddressGroup) bool { return g.Kept })
}

func needsVersion2(p *policy.Policy) bool {
	return p.LogDrops || p.UnknownPorts != nil || p.Serial != 0 || p.BlocksSerial != 0 ||
		len(p.Tests)+len(p.Learned)+len(p.Blocks) > 0 ||
		slices.ContainsFunc(p.SecurityGroups, groupNeedsVersion2) ||
		slices.ContainsFunc(p.AddressGroups, addressGroupNeedsVersion2) ||
		slices.ContainsFunc(p.Ports, portNeedsVersion2)
}

func groupNeedsVersion2(g policy.SecurityGroup) bool {
	return slices.ContainsFunc(g.Rules, func(r policy.Rule) bool {
		return r.Action != policy.Allow || r.Log || r.Helper != "" || !r.Expires.IsZero()
	})
}

func addressGroupNeedsVersion2(g policy.AddressGroup) bool {
	return g.File != "" || len(g.Listed)+len(g.Except) > 0
}

func portNeedsVersion2(p policy.Port) bool {
	return p.Learn != (policy.Learn{}) || p.Serves != (policy.Serves{}) || p.FromTemplate || p.Audit || p.LogDrops ||
		len(p.LearnedIPs)+len(p.LoggedGroups) > 0
}

package pipeline

import (
	"cmp"
	"crypto/sha256"
	"encoding/binary"
	"slices"

	"github.com/ovsfw/ovsfw/firewall/flow"
	"github.com/ovsfw/ovsfw/firewall/policy"
)

// A lookup is the tables in which a peer's address is looked up. Every packet meets the rules that deny, so
// their members have tables of their own: the switch reads as much of an address as it takes to tell it
// from all others in a table.
type lookup struct{ findPeer, sources, destinations uint8 }

var (
	forAllowing = lookup{tableFindPeer, tableSources, tableDestinations}
	forDenying  = lookup{tableFindDenied, tableDeniedSources, tableDeniedDestinations}
)

// A use is a remote with the tables that have its members.
type use struct {
	policy.Remote
	lookup
}

func (e effect) use(remote policy.Remote) use {
	if denies(e) {
		return use{remote, forDenying}
	}
	return use{remote, forAllowing}
}

// A membership stands for a remote with all of its members. It is 0 if no label is to recall it, as
// when a peer's address alone does not say whether it is one.
type membership uint64

// members writes a remote's flows.
func (c *compiler) members(u use) membership {
	remote := u.Remote
	members := c.index.Peers(remote)
	inRemote := flow.Any.IsWide(remoteReg, idOf(remote))
	found := flow.Resubmit(tableFindRule)
	byAddressAlone := true
	for _, member := range members {
		from := inRemote.From(member.Prefix)
		to := inRemote.To(member.Prefix)
		if !member.MAC.IsZero() { // Errors about a connection come from any router on its way.
			c.add(u.sources, priorityUsual, from.Is(roleField, asRelated), found)
			c.add(u.destinations, priorityUsual, to.Is(roleField, asRelated), found)
			from = from.FromMAC(member.MAC)
			to = to.ToMAC(member.MAC)
			byAddressAlone = false
		}
		c.add(u.sources, priorityUsual, from, found)
		c.add(u.destinations, priorityUsual, to, found)
	}
	if !byAddressAlone || u.lookup == forDenying {
		return 0
	}
	return fingerprint(remote, members)
}

// Looking a peer's address up costs a datapath flow for each peer. So a connection's label remembers that
// its peer is in a remote, and its later packets go straight to that remote's rules, which still judge and
// count each. The label is a hash of the members: any change makes it unknown, and it can come round
// again only with the same members, when it is true again.
func (c *compiler) recall(remote policy.Remote, members membership, directions map[policy.Direction]bool) {
	if members == 0 {
		return
	}
	// A packet that is judged the other way round may have another peer in a zone that ports share.
	plainly := flow.Any.Is(turnedBit, 0).Is(senderField, senderUnsorted)
	for direction := range directions {
		ingress := bit(direction == policy.Ingress)
		label := uint64(members)&^1 | uint64(ingress)
		rules := plainly.Is(ingressRulesBit, ingress)
		c.add(tableRecall, priorityUsual, rules.State(flow.Established, flow.Related).Labelled(label), remoteReg.Set(idOf(remote)))
		c.add(tableLabel, priorityUsual, rules.Is(allowedBit, 1).IsWide(labelReg, idOf(remote)), labelReg.Set(label), relabelBit.Set(1))
	}
}

func fingerprint(remote policy.Remote, members []policy.Address) membership {
	slices.SortFunc(members, func(a, b policy.Address) int {
		return cmp.Or(a.Prefix.Addr().Compare(b.Prefix.Addr()), cmp.Compare(a.Prefix.Bits(), b.Prefix.Bits()))
	})
	text := binary.BigEndian.AppendUint64(make([]byte, 0, 8+18*len(members)), idOf(remote))
	for _, member := range slices.Compact(members) {
		text, _ = member.Prefix.AppendBinary(append(text, byte(member.Prefix.Addr().BitLen()))) // It cannot fail.
	}
	sum := sha256.Sum256(text)
	return membership(binary.BigEndian.Uint64(sum[:]) | 2)
}

package pipeline

import (
	"fmt"
	"slices"

	"github.com/ovsfw/ovsfw/firewall/flow"
	"github.com/ovsfw/ovsfw/firewall/policy"
)

// Some packets can be read in two ways. Either side may have opened a tunnel, and pick-up guesses who opened a
// TCP connection. A rule that denies one reading cuts both, unless a rule of a higher priority allows the other.
// Otherwise "reject the rest" would cut every tunnel that is allowed one way, and every connection that is picked up.
//
// A flow cannot compare two priorities. So a port numbers as tiers those of its priorities that deny, and have another
// above them. The first reading notes in which tier it is denied, and the second ends where that tier begins.

// maxTier is what tierField holds. Lower priorities count as that tier, which only cuts more.
const maxTier = 63

// numberTiers takes the tries in their order.
func (s *search) numberTiers() {
	number := func(tries []try, hasAnyAbove bool) {
		for i := range tries { // Those that deny come first in each priority.
			beginsPriority := i == 0 && hasAnyAbove || i > 0 && tries[i].priority != tries[i-1].priority
			if beginsPriority && denies(tries[i].effect) && s.tiers < maxTier {
				s.tiers++
				tries[i].opensTier = s.tiers
				s.spend(1)
			}
		}
	}
	number(s.first, false)
	number(s.last, true)
}

func (c *compiler) anyTiers() bool {
	return slices.ContainsFunc(c.Filtered, func(f Filtered) bool { return c.costs.search(f.Port).tiers > 0 })
}

func (c *compiler) enterTier(tier uint32) flow.Actions {
	id := c.id(policy.Remote{Name: fmt.Sprint("\ntier ", tier)})
	entering := undecided.IsWide(groupReg, id)
	c.add(tableGroupRemotes, priorityUsual, entering.Is(secondReadingBit, 0), inTierBit.Set(1), tierField.Set(tier))
	c.add(tableGroupRemotes, priorityUsual, entering.Is(secondReadingBit, 1).Is(tierField, tier), deniedBit.Set(1))
	return flow.Do(groupReg.Set(id), flow.Resubmit(tableGroupRemotes))
}

// deniedInTier matches a packet whose first reading is denied by a rule that others may outrank.
var deniedInTier = judged.Is(allowedBit, 0).Is(deniedBit, 1).Is(inTierBit, 1)

// readAgain starts a second reading. It is [side.judge] without the return, and keeps the tier.
func (s side) readAgain(ingress bool, role, flags uint32) flow.Actions {
	return flow.Do(allButTierField.Set(s.newVerdict(ingress, role)|flags|secondReadingBit.With(1)), flow.Resubmit(tablePortGroups))
}

// outrankBranches are for the second visit to a side's table. They give such a packet its second reading.
func (c *compiler) outrankBranches(s side) []branch {
	if !c.anyTiers() {
		return nil
	}
	back := flow.Resubmit(s.table)
	wrongGuess := deniedInTier.Is(otherReadingBit, 1)
	// The turn table leads to the port's groups only if the packet could open a connection. Else the denial stands.
	c.add(tablePortGroups, priorityFirst, deniedInTier.Is(turnedBit, 1).Is(arrivingBit, bit(s.arriving)), s.readAgain(s.arriving, asRequest, turnedBit.With(1)))
	var (
		guessedOpener   = when(wrongGuess.Is(senderField, senderOpened), s.readAgain(s.arriving, asRequest, 0), back)
		guessedAnswerer = when(wrongGuess.Is(senderField, senderAnswers), s.readAgain(!s.arriving, asReply, senderField.With(senderAnswers)), back)
		evenOdds        = when(deniedInTier.Is(senderField, senderUnsure).Is(guessedBit, 1), s.readAgain(s.arriving, asRequest, senderField.With(senderOpened)), back)
		reply           = deniedInTier.Is(turnedBit, 0).State(flow.Established|flow.Reply, flow.Related)
		// A SYN may take the tuple over whatever the priorities are.
		reopened = whenTCP(reply, flow.SYN, flow.ACK, s.turn())
		turned   = when(reply, turnedBit.Set(1), flow.Resubmit(tableTurn), back)
	)
	return []branch{guessedOpener, guessedAnswerer, evenOdds, reopened, turned}
}

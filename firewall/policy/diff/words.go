package diff

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/ovsfw/ovsfw/firewall/policy"
)

// These put the facts of a canonical form into words. A key that they leave out still counts.

func describePort(port *policy.Port) string {
	var addresses []string
	for _, address := range port.Addresses() {
		text := policy.FormatPrefix(address.Prefix)
		if address.MAC != port.MAC {
			text += " at " + address.MAC.String()
		}
		addresses = append(addresses, text)
	}
	slices.Sort(addresses)
	text := fmt.Sprintf("%s [%s] groups %s", port.MAC, strings.Join(addresses, ", "), nameList(port.SecurityGroups))
	if port.Interface != "" {
		text += " on " + port.Interface
	}
	for _, key := range slices.Sorted(maps.Keys(port.ExternalIDs)) {
		text += " " + key + "=" + port.ExternalIDs[key]
	}
	if port.ConntrackLimit > 0 {
		text += fmt.Sprint(" limit ", port.ConntrackLimit)
	}
	if port.AnyAddress {
		text += " uses any address"
	}
	if words := port.Learn.Words(); words != nil {
		text += " learns " + strings.Join(words, ",")
	}
	if words := port.Serves.Words(); words != nil {
		text += " serves " + strings.Join(words, ",")
	}
	if port.Audit {
		text += " audit"
	}
	if port.LogDrops {
		text += " logs drops"
	}
	if len(port.LoggedGroups) > 0 {
		text += " logs groups " + nameList(port.LoggedGroups)
	}
	if port.Unfiltered {
		text += " unfiltered"
	}
	if port.Closed != "" {
		text += " closed"
	}
	others := otherFields(port, knownPortFields)
	for _, name := range slices.Sorted(maps.Keys(others)) {
		if others[name] != "" {
			text += " " + name + "=" + others[name]
		}
	}
	return text
}

func describeTemplate(template *policy.Template) string {
	if template.Closed {
		return "closed"
	}
	text := "groups " + nameList(template.SecurityGroups)
	if words := template.Learn.Words(); words != nil {
		text += " learns " + strings.Join(words, ",")
	}
	if template.Audit {
		text += " audit"
	}
	return text
}

func nameList(names []string) string { return "[" + strings.Join(names, ", ") + "]" }

func describeTest(test *policy.Test) string {
	text := fmt.Sprintf("%s %s to %s", test.Expect, policy.ProtocolName(test.Protocol), test.To)
	if test.Port != 0 {
		text += fmt.Sprint(" port ", test.Port)
	}
	return text
}

// describeList stands for a list in one line: nobody wants to read of a hundred thousand changes.
func describeList(group *policy.AddressGroup) string {
	return fmt.Sprintf("%d prefixes from %s (checksum %.8s)", len(group.Listed), cmp.Or(group.File, "a list"), checksum(group.Listed))
}

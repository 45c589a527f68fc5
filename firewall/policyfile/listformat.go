package policyfile

import (
	"encoding/json"
	"errors"
	"fmt"
	"net/netip"
	"regexp"
	"slices"
	"strconv"
	"strings"

	"go.yaml.in/yaml/v4"
	"go4.org/netipx"

	"github.com/ovsfw/ovsfw/firewall/policy"
	"github.com/ovsfw/ovsfw/firewall/policyfile/yamltree"
	"github.com/ovsfw/ovsfw/firewall/text"
)

// maxListFaults is enough to show what is wrong with a file that is no list.
const maxListFaults = 5

var (
	errWebPage  = errors.New("this is a web page, not a list of addresses; did the download fail?")
	errLongList = fmt.Errorf("the list has more prefixes than the limit of %d", maxListed)
)

// parseList reads an entry from each line. One bad line refuses the whole list, as does a list with
// no entry: both are what a failed download looks like.
func parseList(name string, data []byte) *list {
	if len(data) > yamltree.MaxBytes {
		return &list{faults: []*yamltree.Error{yamltree.TooLarge(name)}}
	}
	result := &list{}
	number := 0
	for line := range strings.Lines(lineEnds.Replace(string(text.Decode(data)))) {
		number++
		entry := withoutComment(line)
		if entry == "" {
			continue
		}
		prefixes, err := parseEntry(entry)
		result.prefixes = append(result.prefixes, prefixes...)
		if len(result.prefixes) > maxListed {
			err = errLongList
		}
		if err != nil {
			at := &yaml.Node{Line: number, Column: strings.Index(line, entry) + 1}
			result.faults = append(result.faults, yamltree.At(name, at, "%v", err))
		}
		if len(result.faults) == maxListFaults || errors.Is(err, errWebPage) || errors.Is(err, errLongList) {
			break
		}
	}
	if len(result.prefixes) == 0 && len(result.faults) == 0 {
		const empty = `the list has no address, as after a failed download; for a group that is meant to be empty, remove "file"`
		result.faults = append(result.faults, yamltree.At(name, &yaml.Node{Line: 1, Column: 1}, empty))
	}
	if len(result.faults) > 0 {
		result.prefixes = nil
	}
	result.prefixes = slices.Clip(result.prefixes)
	return result
}

var lineEnds = strings.NewReplacer("\r\n", "\n", "\r", "\n")

func withoutComment(line string) string {
	line = strings.TrimSpace(line)
	if comment := strings.IndexAny(line, "#;"); comment >= 0 && !strings.HasPrefix(line, "{") {
		return strings.TrimSpace(line[:comment])
	}
	return line
}

// parseEntry takes a line as the well-known lists publish it. It returns nothing for a heading.
func parseEntry(entry string) ([]netip.Prefix, error) {
	switch {
	case strings.HasPrefix(entry, "<"):
		return nil, errWebPage
	case strings.HasPrefix(entry, "{"):
		return parseJSONEntry(entry)
	case !strings.ContainsAny(entry, " \t-"): // Nearly every line of a long list.
		return parseListedPrefix(entry)
	}
	columns := strings.Fields(entry)
	if len(columns) > 1 && columns[0] == "Start" && columns[1] == "End" { // DShield's heading.
		return nil, nil
	}
	// DShield has the first and the last address, and then the length that they make.
	if len(columns) > 2 {
		if prefixes, _ := parseRange(unpadded(columns[0]), unpadded(columns[1])); len(prefixes) == 1 && columns[2] == strconv.Itoa(prefixes[0].Bits()) {
			return prefixes, nil
		}
	}
	if first, last, isRange := strings.Cut(entry, "-"); isRange {
		return parseRange(first, last)
	}
	// IPsum has an address, and the number of lists that it is on. After a network's address that could be a length.
	if _, err := strconv.ParseUint(columns[len(columns)-1], 10, 32); err == nil && len(columns) == 2 {
		if network, err := netip.ParsePrefix(columns[0] + "/" + columns[1]); err != nil || !isWholeNetwork(network) {
			return parseListedPrefix(columns[0])
		}
		return nil, fmt.Errorf("%.64q could be an address with a count, or a network; for the network, write %s/%s", entry, columns[0], columns[1])
	}
	return nil, fmt.Errorf("%.64q is not one address, prefix or range; put each on a line of its own, and a range as FIRST-LAST", entry)
}

var padding = regexp.MustCompile(`(^|\.)0+(\d)`)

// unpadded takes the zeros off 001.010.016.000. Elsewhere they could mean octal, but DShield's are decimal.
func unpadded(address string) string { return padding.ReplaceAllString(address, "$1$2") }

// isWholeNetwork reports whether a prefix is one that a person would write, such as 192.0.2.0/24.
func isWholeNetwork(prefix netip.Prefix) bool {
	const bitsInAByte = 8
	return prefix == prefix.Masked() && prefix.Addr().BitLen()-prefix.Bits() >= bitsInAByte
}

// parseJSONEntry reads one of Spamhaus's lines. Its last one describes the list.
func parseJSONEntry(entry string) ([]netip.Prefix, error) {
	var fields struct{ CIDR, Type string }
	err := json.Unmarshal([]byte(entry), &fields)
	switch {
	case err == nil && fields.CIDR != "":
		return parseListedPrefix(fields.CIDR)
	case err == nil && fields.Type == "metadata":
		return nil, nil
	}
	return nil, fmt.Errorf(`%.64q is not a line of JSON with a "cidr"`, entry)
}

func parseListedPrefix(entry string) ([]netip.Prefix, error) {
	prefix, err := policy.ParsePrefix(entry)
	if err != nil {
		return nil, err
	}
	if doubt := lengthDoubt(entry); doubt != "" { // A download that broke off in the middle of "/24".
		return nil, errors.New(doubt)
	}
	return []netip.Prefix{policy.Unmap(prefix)}, nil
}

func parseRange(first, last string) ([]netip.Prefix, error) {
	from, fromErr := netip.ParseAddr(strings.TrimSpace(first))
	to, toErr := netip.ParseAddr(strings.TrimSpace(last))
	span := netipx.IPRangeFrom(from.Unmap(), to.Unmap())
	if fromErr != nil || toErr != nil || from.Zone()+to.Zone() != "" || !span.IsValid() {
		return nil, fmt.Errorf("%.64q is not an address, a prefix, or a range such as 192.0.2.10-192.0.2.20", first+"-"+last)
	}
	return span.Prefixes(), nil
}

package pipeline

// PrefixFields names, by table, the addresses for which the switch is to keep a tree of prefixes. Without
// one it reads a whole address to rule a few prefixes out, and needs a datapath flow for each. It has such
// trees for IPv4 by default. Before Open vSwitch 3.5 a table takes three fields at most.
var PrefixFields = map[uint8][]string{
	TableSource:             {"ip_dst", "ip_src", "ipv6_dst"},
	TableArrival:            {"ip_src", "ipv6_src"},
	TableIngress:            {"ip_dst", "ip_src", "ipv6_src"},
	tableSources:            {"ip_src", "ipv6_src"},
	tableDestinations:       {"ip_dst", "ipv6_dst"},
	tableDeniedSources:      {"ip_src", "ipv6_src"},
	tableDeniedDestinations: {"ip_dst", "ipv6_dst"},
	tableRequests:           {"ip_dst", "ip_src", "ipv6_src"},
	tableReplies:            {"ip_dst", "ip_src", "ipv6_dst"},
}

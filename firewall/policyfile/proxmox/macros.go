package proxmox

import "github.com/ovsfw/ovsfw/firewall/policy"

// A service is part of what a macro stands for, in the words of a rule's -p, -dport and -sport. Commas list several protocols.
type service struct{ protocols, ports, sourcePorts string }

func tcp(ports string) service       { return service{protocols: "tcp", ports: ports} }
func udp(ports string) service       { return service{protocols: "udp", ports: ports} }
func both(ports string) service      { return service{protocols: "tcp,udp", ports: ports} }
func whole(protocols string) service { return service{protocols: protocols} }
func icmp6(kind string) service      { return service{protocols: "ipv6-icmp", ports: kind} }

var (
	echo  = service{protocols: "icmp", ports: "echo-request"}
	echo6 = icmp6("echo-request")
	ike   = service{"udp", "500", "500"}
)

// macros has the ports of the services that a rule can name, by their names in lower case.
var macros = map[string][]service{
	// The web, and names and time.
	"web": {tcp("80,443")}, "http": {tcp("80")}, "https": {tcp("443")}, "webcache": {tcp("8080")}, "squid": {tcp("3128")}, "icpv2": {udp("3130")},
	"dns": {both("53")}, "mdns": {udp("5353")}, "rndc": {tcp("953")}, "whois": {tcp("43")},
	"ntp": {udp("123")}, "time": {tcp("37")}, "rdate": {tcp("37")},

	// Mail, news and chat.
	"mail": {tcp("25,465,587")}, "smtp": {tcp("25")}, "smtps": {tcp("465")}, "submission": {tcp("587")},
	"imap": {tcp("143")}, "imaps": {tcp("993")}, "pop3": {tcp("110")}, "pop3s": {tcp("995")},
	"spamd": {tcp("783")}, "razor": {tcp("2703")}, "dcc": {tcp("6277")}, "pmg": {tcp("8006")},
	"nntp": {tcp("119")}, "nntps": {tcp("563")}, "irc": {tcp("6667")}, "icq": {tcp("5190")}, "msnp": {tcp("1863")},

	// Logins, desktops and monitoring.
	"ssh": {tcp("22")}, "telnet": {tcp("23")}, "telnets": {tcp("992")}, "auth": {tcp("113")}, "finger": {tcp("79")},
	"ldap": {tcp("389")}, "ldaps": {tcp("636")}, "hkp": {tcp("11371")}, "webmin": {tcp("10000")},
	"rdp": {tcp("3389")}, "vnc": {tcp("5900:5999")}, "vncl": {tcp("5500")}, "spiceproxy": {tcp("3128")},
	"citrix": {tcp("1494,2598"), udp("1604")}, "pca": {tcp("5631"), udp("5632")},
	"snmp": {tcp("161"), udp("161:162")}, "syslog": {both("514")}, "munin": {tcp("4949")},

	// Databases, files and printers.
	"mysql": {tcp("3306")}, "postgresql": {tcp("5432")}, "mssql": {tcp("1433")},
	"ftp": {tcp("21")}, "tftp": {udp("69")}, "rsync": {tcp("873")}, "amanda": {both("10080")}, "ceph": {tcp("3300,6789,6800:7300")},
	"smb": {tcp("135,139,445"), udp("135,137:139,445"), {"udp", "1024:65535", "137"}}, "smbswat": {tcp("901")},
	"git": {tcp("9418")}, "svn": {tcp("3690")}, "cvs": {tcp("2401")}, "distcc": {tcp("3632")},
	"bittorrent": {tcp("6881:6889"), udp("6881")}, "bittorrent32": {tcp("6881:6999"), udp("6881")},
	"gnunet": {both("1080,2086")}, "daap": {both("3689")}, "printer": {tcp("515")}, "jetdirect": {tcp("9100")}, "sane": {tcp("6566")},

	// Tunnels. The macro IPIP is protocol 94, and not the usual 4.
	"openvpn": {udp("1194")}, "l2tp": {udp("1701")}, "pptp": {tcp("1723"), whole("gre")}, "gre": {whole("gre")}, "ipip": {whole("94")},
	"ipsec": {ike, whole("esp")}, "ipsecah": {ike, whole("ah")}, "ipsecnat": {udp("500,4500"), whole("esp")},
	"sixxs": {tcp("3874"), udp("3740,5072,8374"), whole("41")},

	// The network itself.
	"bgp": {tcp("179")}, "ospf": {whole("ospf")}, "rip": {udp("520")},
	"ping": {echo, echo6}, "trcrt": {udp("33434:33524"), echo, echo6},
	"dhcpfwd": {{"udp", "67:68", "67:68"}}, "dhcpv6": {{"udp", "546:547", "546:547"}},
	"neighbordiscovery": {icmp6("133"), icmp6("134"), icmp6("135"), icmp6("136")},
}

// macroFamilies has the macros that are for one IP version, though their protocol is not.
var macroFamilies = map[string]policy.Family{"dhcpv6": policy.IPv6}

// icmpKinds has the names that iptables gives the types and codes of RFC 792 and RFC 4443, in lower case.
var icmpKinds = map[uint8]map[string]string{
	policy.ICMP: {
		"echo-reply": "0", "destination-unreachable": "3", "source-quench": "4", "redirect": "5", "echo-request": "8",
		"router-advertisement": "9", "router-solicitation": "10", "time-exceeded": "11", "parameter-problem": "12",
		"timestamp-request": "13", "timestamp-reply": "14", "address-mask-request": "17", "address-mask-reply": "18",
		"network-unreachable": "3/0", "host-unreachable": "3/1", "protocol-unreachable": "3/2", "port-unreachable": "3/3",
		"fragmentation-needed": "3/4", "source-route-failed": "3/5", "network-unknown": "3/6", "host-unknown": "3/7",
		"network-prohibited": "3/9", "host-prohibited": "3/10", "tos-network-unreachable": "3/11", "tos-host-unreachable": "3/12",
		"communication-prohibited": "3/13", "host-precedence-violation": "3/14", "precedence-cutoff": "3/15",
		"network-redirect": "5/0", "host-redirect": "5/1", "tos-network-redirect": "5/2", "tos-host-redirect": "5/3",
		"ttl-zero-during-transit": "11/0", "ttl-zero-during-reassembly": "11/1", "ip-header-bad": "12/0", "required-option-missing": "12/1",
	},
	policy.ICMPv6: {
		"destination-unreachable": "1", "packet-too-big": "2", "time-exceeded": "3", "parameter-problem": "4",
		"echo-request": "128", "echo-reply": "129", "router-solicitation": "133", "router-advertisement": "134",
		"neighbor-solicitation": "135", "neighbour-solicitation": "135", "neighbor-advertisement": "136", "neighbour-advertisement": "136",
		"redirect": "137", "no-route": "1/0", "communication-prohibited": "1/1", "beyond-scope": "1/2", "address-unreachable": "1/3",
		"port-unreachable": "1/4", "failed-policy": "1/5", "reject-route": "1/6", "ttl-zero-during-transit": "3/0",
		"ttl-zero-during-reassembly": "3/1", "bad-header": "4/0", "unknown-header-type": "4/1", "unknown-option": "4/2",
	},
}

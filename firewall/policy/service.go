package policy

import (
	"maps"
	"slices"
	"strings"
)

// servicePorts has the usual names, most of them IANA's. The table is our own because /etc/services differs from
// host to host. A name must keep its number for good, or a file would change its meaning.
var servicePorts = map[string]uint16{
	"ftp-data": 20, "ftp": 21, "ssh": 22, "telnet": 23, "smtp": 25, "time": 37, "whois": 43, "tacacs": 49, "domain": 53, "dns": 53,
	"bootps": 67, "bootpc": 68, "tftp": 69, "gopher": 70, "finger": 79, "http": 80, "www": 80, "kerberos": 88, "pop3": 110,
	"sunrpc": 111, "rpcbind": 111, "auth": 113, "ident": 113, "nntp": 119, "ntp": 123, "epmap": 135, "netbios-ns": 137,
	"netbios-dgm": 138, "netbios-ssn": 139, "imap": 143, "imap2": 143, "snmp": 161, "snmp-trap": 162, "snmptrap": 162, "bgp": 179,
	"ldap": 389, "https": 443, "microsoft-ds": 445, "smb": 445, "kpasswd": 464, "submissions": 465, "smtps": 465, "isakmp": 500,
	"syslog": 514, "printer": 515, "dhcpv6-client": 546, "dhcpv6-server": 547, "rtsp": 554, "nntps": 563, "submission": 587,
	"ipp": 631, "ldaps": 636, "domain-s": 853, "rsync": 873, "ftps-data": 989, "ftps": 990, "imaps": 993, "pop3s": 995,
	"socks": 1080, "openvpn": 1194, "ms-sql-s": 1433, "mssql": 1433, "l2tp": 1701, "pptp": 1723, "radius": 1812, "radius-acct": 1813,
	"mqtt": 1883, "nfs": 2049, "etcd-client": 2379, "etcd-server": 2380, "iscsi-target": 3260, "mysql": 3306,
	"ms-wbt-server": 3389, "rdp": 3389, "stun": 3478, "svn": 3690, "sieve": 4190, "ipsec-nat-t": 4500, "vxlan": 4789,
	"sip": 5060, "sip-tls": 5061, "xmpp-client": 5222, "xmpp-server": 5269, "mdns": 5353, "postgresql": 5432, "postgres": 5432,
	"nrpe": 5666, "amqps": 5671, "amqp": 5672, "vnc": 5900, "geneve": 6081, "redis": 6379, "syslog-tls": 6514, "http-alt": 8080,
	"git": 9418, "zabbix-agent": 10050, "zabbix-trapper": 10051, "memcache": 11211, "mongodb": 27017,
}

// ServicePort returns the port of a service such as ssh, in any letter case.
func ServicePort(name string) (port uint16, known bool) {
	port, known = servicePorts[strings.ToLower(name)]
	return port, known
}

// ServiceNames lists every name that [ServicePort] knows.
func ServiceNames() []string { return slices.Sorted(maps.Keys(servicePorts)) }

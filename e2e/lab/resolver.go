package lab

import (
	"fmt"
	"os"
	"syscall"
)

// A Resolver is a guest that runs dnsmasq, and that has every address of the ranges for documentation.
type Resolver struct {
	*Guest
	on     *Switch
	server *Process
}

// NewResolver serves 10.0.0.53 and fd00::53 on VLAN 5. Its records last a second, and mirror.example.org is an alias
// of edge.cdn.example.net.
func (s *Switch) NewResolver() *Resolver {
	r := &Resolver{Guest: s.PlugGuest("resolver", 53, "tag=5 -- clear Interface resolver external_ids"), on: s}
	r.addIPv6("eth0", "fd00::53")
	r.Feed("route add local 203.0.113.0/24 dev lo\nroute add local 198.51.100.0/24 dev lo\nroute add local 2001:db8::/64 dev lo\n", "ip", "-batch", "-")
	Must(s.T, os.Chmod(s.Dir, 0o755))
	r.server = r.Start("dnsmasq", "--no-daemon", "--conf-file=/dev/null", "--no-resolv", "--no-hosts", "--addn-hosts="+s.WriteFile("hosts", ""),
		"--local=/#/", "--local-ttl=1", "--edns-packet-max=4096", "--cname=mirror.example.org,edge.cdn.example.net")
	r.awaitReading(0)
	return r
}

func (r *Resolver) awaitReading(before int) {
	Until(r.T, "dnsmasq has read its hosts", func() bool { return r.server.Stderr.Count("/hosts - ") > before })
}

// Serve replaces the records with lines as in /etc/hosts.
func (r *Resolver) Serve(format string, args ...any) {
	before := r.server.Stderr.Count("/hosts - ")
	r.on.WriteFile("hosts", fmt.Sprintf(format, args...))
	Must(r.T, r.server.Process.Signal(syscall.SIGHUP))
	r.awaitReading(before)
}

// Route gives a guest its IPv6 address, and the resolver for its router.
func (r *Resolver) Route(g *Guest) {
	g.addIPv6("eth0", g.IPv6.String())
	g.Feed("route add default via 10.0.0.53\nroute add default via fd00::53\n", "ip", "-batch", "-")
}

package e2e

import (
	"encoding/json"
	"fmt"
	"io"
	"net"
	"net/netip"
	"slices"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/ovsfw/ovsfw/e2e/lab"
)

// addressesOf returns a guest's global addresses, once it has one of each kind and has tested them all.
func addressesOf(g *lab.DHCPGuest) (all []netip.Addr, err error) {
	var devices []struct {
		Addresses []struct {
			Local                           netip.Addr
			Temporary, Tentative, Dadfailed bool
		} `json:"addr_info"`
	}
	listing := g.Run("ip -json address show dev eth0")
	lab.Must(g.T, json.Unmarshal([]byte(listing), &devices))
	kinds := map[string]bool{}
	for _, a := range devices[0].Addresses {
		switch {
		case a.Dadfailed:
			g.T.Fatalf("%s has given up %s", g.Name, a.Local)
		case a.Tentative:
			return nil, fmt.Errorf("%s is still testing %s", g.Name, a.Local)
		case a.Local.IsGlobalUnicast():
			all = append(all, a.Local)
			kinds[fmt.Sprint(a.Local.Is4(), a.Temporary, netip.MustParsePrefix("fd00::1:0/112").Contains(a.Local))] = true
		}
	}
	if len(kinds) < 4 {
		return nil, fmt.Errorf("%s has only %v", g.Name, all)
	}
	slices.SortFunc(all, netip.Addr.Compare)
	return all, nil
}

func echo(conn net.Conn) { _, _ = io.Copy(conn, conn) }

func dialRouter(g *lab.DHCPGuest, from netip.Addr) (conn net.Conn, err error) {
	dialer := net.Dialer{Timeout: 1500 * time.Millisecond, LocalAddr: &net.TCPAddr{IP: from.AsSlice()}}
	return conn, g.Do(func() error {
		conn, err = dialer.Dial("tcp", map[bool]string{true: "10.0.0.1:80", false: "[fd00::1]:80"}[from.Is4()])
		return err
	})
}

// awaitConnectivity waits until a guest reaches the router from each of its addresses, and returns those.
func awaitConnectivity(g *lab.DHCPGuest) (addresses []netip.Addr) {
	lab.Eventually(g.T, g.Name+" reaches the router", func() (err error) {
		if addresses, err = addressesOf(g); err != nil {
			return err
		}
		for _, from := range addresses {
			conn, err := dialRouter(g, from)
			if err != nil {
				return err
			}
			_ = conn.Close()
		}
		return nil
	})
	return addresses
}

// firstPolicy is what docs/standalone.md or docs/audit.md has an admin write for running guests.
func firstPolicy(h *host, page string, guests []*lab.DHCPGuest) string {
	if page == "standalone" {
		starter := h.fwctl("export --listen 1ms")
		return strings.Replace(starter, "rules:\n", "rules:\n      - {direction: ingress, ethertype: both, protocol: tcp, ports: 22}\n", 1)
	}
	text := "version: 1\nports:\n"
	for _, g := range guests {
		text += fmt.Sprintf("  - {name: %s, mac_address: %q, learn: [dhcp, ipv6], mode: audit}\n", g.Name, g.MAC)
	}
	return text
}

func TestRealClientsKeepTheirAddressesWithRealServers(t *testing.T) {
	t.Parallel()
	for _, c := range []struct {
		server  string
		relayed bool
		page    string
	}{{lab.Dnsmasq, false, "standalone"}, {lab.Dnsmasq, true, "audit"}, {lab.Kea, false, "audit"}, {lab.Kea, true, "standalone"}} {
		t.Run(fmt.Sprint(c.server, ",relayed=", c.relayed), func(t *testing.T) {
			h := newHost(t)
			h.Run("ovs-vsctl del-fail-mode br-int")
			h.AddFlows("priority=0,actions=NORMAL")
			network := h.NewDHCPNetwork(c.server, c.relayed)
			network.Router.Listen(":80", echo)
			var guests []*lab.DHCPGuest
			for i, client := range lab.DHCPClients {
				guests = append(guests, network.Boot(client, byte(11+i)))
			}
			idle := openIdleConnections(network, guests)

			path := h.file(firstPolicy(h, c.page, guests))
			daemon := h.daemon("-f %s", path)
			h.converge(path)
			exchange(t, "when learning is switched on", idle)

			daemon.Stop(syscall.SIGKILL)
			h.daemon("-f %s", path)
			h.converge(path)
			for _, g := range guests {
				h.fwctl("forget %s", g.Name)
			}
			exchange(t, "when all is forgotten", idle)

			for range scale("OVSFW_LINK_UPS", 2) {
				for _, g := range guests {
					g.Relink()
				}
				for _, g := range guests {
					awaitConnectivity(g)
				}
			}
			equal(t, "ports without an address", fmt.Sprint(h.status().WithoutAddress), "[]")
		})
	}
}

// openIdleConnections opens one to the router and one from it, at each address of each guest.
func openIdleConnections(network *lab.DHCPNetwork, guests []*lab.DHCPGuest) (idle []net.Conn) {
	for _, g := range guests {
		g.Listen(":22", echo)
		for _, address := range awaitConnectivity(g) {
			outbound, err := dialRouter(g, address)
			lab.Must(g.T, err)
			inbound, err := network.Router.Dial(netip.AddrPortFrom(address, 22).String(), time.Minute)
			lab.Must(g.T, err)
			g.T.Cleanup(func() { _, _ = outbound.Close(), inbound.Close() })
			idle = append(idle, inbound, outbound)
		}
	}
	return idle
}

func exchange(t *testing.T, when string, conns []net.Conn) {
	for _, conn := range conns {
		lab.Must(t, conn.SetDeadline(time.Now().Add(time.Minute)))
		_, err := conn.Write([]byte("?"))
		lab.Must(t, err)
	}
	for _, conn := range conns {
		if _, err := conn.Read(make([]byte, 1)); err != nil {
			t.Fatalf("%s: %v", when, err)
		}
	}
}

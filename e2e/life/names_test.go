package life

import (
	"errors"
	"fmt"
	"net/netip"
	"slices"
	"sync/atomic"
	"time"

	"github.com/gopacket/gopacket/layers"

	"github.com/ovsfw/ovsfw/e2e/lab"
	"github.com/ovsfw/ovsfw/firewall/frame"
	"github.com/ovsfw/ovsfw/firewall/policy"
	"github.com/ovsfw/ovsfw/fixtures/frametest"
)

// On one VLAN of its trunk, a browser may reach one name. The station that resolves it stands for every server too.

const (
	browsersVLAN = 7
	siteName     = "mirror.example.org"
	sitePort     = 443
	// nameSurelyKept is less than the least time for which a name keeps an address.
	nameSurelyKept = 4 * time.Minute
)

var (
	browserAddress, resolverAddress = lab.Numbered(71), lab.Numbered(72)
	neverTold                       = netip.MustParseAddr("203.0.113.1")
)

func namesText() (top, group, port string) {
	top = fmt.Sprintf("resolvers: [%s]\naddress_groups: [{name: abusers, file: drop.txt}, {name: site, names: [%s]}]\n", resolverAddress.IP, siteName)
	group = "  - {name: browser, rules: [{direction: egress, protocol: udp, ports: domain}, {direction: egress, protocol: udp, ports: https, remote_address_group: site}]}\n"
	port = fmt.Sprintf("  - {name: browser, vlan: %d, mac_address: %q, anti_spoofing: mac, security_groups: [browser]}\n", browsersVLAN, browserAddress.MAC)
	return top, group, port
}

type browsing struct {
	browser, resolver *lab.VM
	lookups           uint16
	// site is the last address that the browser was told while a daemon ran.
	site   netip.Addr
	toldAt time.Time
	// leaks are packets that must never arrive.
	leaks []lab.Token
}

func (w *world) plugBrowser() {
	w.browsing = &browsing{browser: w.NewVM("browser", browserAddress), resolver: w.NewVM("resolver", resolverAddress)}
	w.browsing.browser.Plug("")
	w.browsing.resolver.Plug(fmt.Sprintf("tag=%d -- clear Interface resolver external_ids", browsersVLAN))
}

func (b *browsing) visit(ip netip.Addr, vlan uint16) lab.Token {
	packet := lab.Between(browserAddress, lab.Address{MAC: resolverAddress.MAC, IP: ip}, policy.UDP, 40000, sitePort)
	packet.VLANs = []uint16{vlan}
	return b.browser.Send(packet)
}

// moveSite has the browser ask, and send its first packet the moment that it has the answer. Without a daemon it only gets the answer.
func moveSite(w *world, _ int) {
	b := w.browsing
	b.lookups++
	address := netip.AddrFrom4([4]byte{100, 64, byte(b.lookups >> 8), byte(b.lookups)})
	lookup := frametest.Lookup{
		Client: frametest.End{MAC: browserAddress.MAC, IP: browserAddress.IP}, Resolver: frametest.End{MAC: resolverAddress.MAC, IP: resolverAddress.IP},
		Port: layers.UDPPort(20000 + b.lookups), ID: b.lookups, Name: siteName,
	}
	var first atomic.Uint64
	b.resolver.Answer(func(data []byte) []byte {
		if frame.Read(data).SourcePort != uint16(lookup.Port) {
			return nil
		}
		return lookup.Answer(fmt.Sprintf("%s. 1 A %s", siteName, address))
	})
	b.browser.Answer(func(data []byte) []byte {
		if frame.Read(data).DestinationPort == uint16(lookup.Port) && first.Load() == 0 {
			first.Store(uint64(b.visit(address, browsersVLAN)))
		}
		return nil
	})
	w.within("the browser gets its answer", func() error {
		if first.Load() != 0 {
			return nil
		}
		b.browser.SendFrame(slices.Insert(lookup.Question(), 12, 0x81, 0, 0, browsersVLAN))
		return errors.New("it has none")
	})
	if !w.daemonRuns {
		return
	}
	if !b.resolver.Await(lab.Token(first.Load())) {
		w.T.Fatalf("the first packet after the answer, to %s, was dropped", address)
	}
	b.site = address
	b.toldAt = time.Now()
}

// checkBrowser wants the known address to stay, whatever has happened since.
func (w *world) checkBrowser() {
	b := w.browsing
	if slices.ContainsFunc(b.leaks, func(token lab.Token) bool { return b.resolver.Copies(token) > 0 }) {
		w.T.Fatalf("the browser has reached an address that it was never told, or used another VLAN")
	}
	b.leaks = []lab.Token{b.visit(neverTold, browsersVLAN)}
	if time.Since(b.toldAt) > nameSurelyKept {
		return
	}
	b.leaks = append(b.leaks, b.visit(b.site, 0))
	if !b.resolver.Await(b.visit(b.site, browsersVLAN)) {
		w.T.Fatalf("the browser no longer reaches %s", b.site)
	}
}

package policy

import (
	"errors"
	"fmt"
	"maps"
	"net/netip"
	"slices"
)

// ErrNoSuchPort marks the error for a name that no port has.
var ErrNoSuchPort = errors.New("there is no port")

// Names returns all that a user may call the port: its name, its alias, its interface, its iface-id and its MAC.
// Some may be empty.
func (p *Port) Names() []string {
	names := []string{p.Name, p.Alias, p.Interface, p.ExternalIDs["iface-id"]}
	if !p.MAC.IsZero() {
		names = append(names, p.MAC.String())
	}
	return names
}

// FindPort returns the one port that a user means by text.
func (p *Policy) FindPort(text string) (*Port, error) {
	ports := make([]*Port, len(p.Ports))
	for i := range p.Ports {
		ports[i] = &p.Ports[i]
		if ports[i].Name == text {
			return ports[i], nil
		}
	}
	found, err := Called(text, ports, (*Port).Names)
	if err != nil {
		return nil, err
	}
	return found[0], nil
}

// Called is how every command finds a port. It returns those candidates that text names, which are one port on
// one or more interfaces. The first of a candidate's names is its own, which beats any other's further names.
func Called[T any](text string, candidates []T, names func(T) []string) ([]T, error) {
	spellings := []string{text}
	if mac, err := ParseMAC(text); err == nil {
		spellings = append(spellings, mac.String())
	}
	byOwnName := map[string][]T{}
	for _, candidate := range candidates {
		all := names(candidate)
		if slices.ContainsFunc(all, func(name string) bool { return name != "" && slices.Contains(spellings, name) }) {
			byOwnName[all[0]] = append(byOwnName[all[0]], candidate)
		}
	}
	own := slices.Sorted(maps.Keys(byOwnName))
	switch {
	case byOwnName[text] != nil:
		return byOwnName[text], nil
	case len(own) == 0:
		return nil, fmt.Errorf("%w called %.255q", ErrNoSuchPort, text)
	case len(own) > 1:
		return nil, fmt.Errorf("several ports are called %.255q; say one of %q", text, own[:min(len(own), 20)])
	}
	return byOwnName[own[0]], nil
}

// NameFor returns the name of the one port whose own address text is. Any other text comes back as it is.
func (p *Policy) NameFor(text string) string {
	ip, err := netip.ParseAddr(text)
	if err != nil {
		return text
	}
	if claims := claimsTo(p, ip.Unmap()); len(claims) > 0 && claims[0].owns && (len(claims) == 1 || !claims[1].owns) {
		return claims[0].port.Name
	}
	return text
}

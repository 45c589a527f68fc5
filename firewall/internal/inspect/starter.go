package inspect

import (
	"github.com/ovsfw/ovsfw/firewall/internal/binding"
	"github.com/ovsfw/ovsfw/firewall/policy"
)

// Starter returns a policy to begin from, which has each interface whose platform recorded a
// MAC. The switch does not know their IP addresses. Skipped are the other interfaces.
func (in Inspector) Starter() (p *policy.Policy, skipped []string, err error) {
	view, err := in.Bridge.View()
	if err != nil {
		return nil, nil, err
	}
	p = &policy.Policy{SecurityGroups: []policy.SecurityGroup{{Name: "default", Rules: []policy.Rule{
		{Direction: policy.Egress, Family: policy.Both},
		{Direction: policy.Ingress, Family: policy.Both, RemoteGroup: "default"},
	}}}}
	seen := map[policy.MAC]bool{}
	for i := range view.Interfaces {
		iface := &view.Interfaces[i]
		// Found by its MAC, a port survives the new interface names that a VM gets when it restarts.
		if mac := binding.AttachedMAC(iface); !mac.IsZero() && !seen[mac] {
			seen[mac] = true
			p.Ports = append(p.Ports, policy.Port{Name: iface.Name, MAC: mac, SecurityGroups: []string{"default"}})
		} else if mac.IsZero() && iface.Name != view.Bridge {
			skipped = append(skipped, iface.Name)
		}
	}
	return p, skipped, nil
}

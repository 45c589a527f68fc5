package policyfile

import (
	"errors"
	"fmt"
	"time"

	"github.com/ovsfw/ovsfw/firewall/policy"
)

// runTests judges a valid policy as it would be enforced now, and warns of a test that will fail later.
func (p *parser) runTests() {
	if len(p.policy.Tests) == 0 {
		return
	}
	asker := policy.NewAsker(p.policy.WithoutExpired(time.Now()))
	for i, test := range p.policy.Tests {
		at := p.places["tests"][i]
		name := "the test"
		if test.Description != "" {
			name = fmt.Sprintf("test %.64q", test.Description)
		}
		p.file = at.file
		switch err := asker.Run(test); {
		case errors.Is(err, policy.ErrVacuous):
			p.warnf(at.node, "%s: %v", name, err)
		case err != nil:
			p.failf(at.node, "%s fails: %v", name, err)
		default:
			if from := asker.FailsFrom(test); !from.IsZero() {
				p.warnf(at.node, "%s will fail from %s, when a rule expires; until the test is changed, no edit and no new list will then be taken",
					name, from.Format(time.RFC3339))
			}
		}
		if p.gaveUp() {
			return
		}
	}
}

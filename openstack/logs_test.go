package openstack

import (
	"fmt"
	"net/http"
	"strings"
	"testing"
	"time"

	"github.com/ovsfw/ovsfw/firewall/policy"
	"github.com/ovsfw/ovsfw/fixtures/want"
)

func networkLog(event string, group, port any) object {
	return object{
		"id": "l", "project_id": "ours", "resource_type": "security_group", "resource_id": group, "target_id": port, "event": event, "enabled": true,
	}
}

func logging(p *policy.Policy) string {
	return fmt.Sprint(p.Ports[0].LogDrops, p.Ports[0].LoggedGroups, p.Ports[1].LogDrops, p.Ports[1].LoggedGroups)
}

func TestNetworkLogsChoosePortsAndGroups(t *testing.T) {
	f, c := newCloud(t)
	f.ids = f.ids[:2]
	f.resources["security_groups"] = append(f.resources["security_groups"], object{"id": "h", "project_id": "ours", "security_group_rules": []object{}})
	f.resources["ports"][0]["security_groups"] = []string{"g", "h"}
	disabled, snat := networkLog("ALL", "g", nil), networkLog("ALL", "g", nil)
	disabled["enabled"], snat["resource_type"] = false, "snat"
	for _, test := range []struct {
		log  object
		want string
	}{
		{networkLog("ALL", "g", nil), "true [g] true [g]"},
		{networkLog("ACCEPT", "h", nil), "false [h] false []"},
		{networkLog("DROP", nil, "p001"), "false [] true []"},
		{networkLog("ACCEPT", "g", "p000"), "false [g] false []"},
		{networkLog("ALL", nil, nil), "true [g h] false []"},
		{disabled, "false [] false []"},
		{snat, "false [] false []"},
	} {
		f.set(func() { f.resources["logs"] = []object{test.log} })
		c.logsDue = time.Time{}
		want.Equal(t, fmt.Sprint(test.log), logging(mustLoad(t, f, c)), test.want)
	}
}

func TestABrokenLogAPIHoldsUpNoRule(t *testing.T) {
	f, c := newCloud(t)
	f.ids, f.resources["logs"] = f.ids[:2], []object{networkLog("DROP", "g", nil)}
	mustLoad(t, f, c)
	for _, test := range []struct {
		status          int
		logging, notice string
	}{
		{500, "true [] true []", "HTTP 500"}, {401, "true [] true []", "let the credentials GET"}, {404, "false [] false []", ""},
	} {
		asked := 0
		f.set(func() {
			f.resources["ports"][0]["name"] = fmt.Sprint(test.status)
			f.fault = func(w http.ResponseWriter, r *http.Request) bool {
				if r.URL.Path != "/v2.0/log/logs" {
					return false
				}
				asked++
				w.WriteHeader(test.status)
				return true
			}
		})
		c.logsDue = time.Time{}
		p := mustLoad(t, f, c)
		want.Equal(t, "the port's new name", p.Ports[0].Alias, fmt.Sprint(test.status))
		want.Equal(t, "what is logged", logging(p), test.logging)
		want.Equal(t, "there is a notice", len(p.Notices) > 0, test.notice != "")
		want.Contains(t, strings.Join(p.Notices, ""), test.notice)
		f.set(func() { want.Equal(t, "Neutron was asked", asked > 0, true) })
	}
	c.logsDue = time.Time{}
	mustLoad(t, f, c)
	want.Equal(t, "a cloud without the API is left alone", time.Until(c.logsDue) > logsInterval, true)
}

package e2e

// The Python driver, without the rest of OpenStack.

import (
	"os"
	"testing"

	"github.com/ovsfw/ovsfw/e2e/lab"
)

// Neutron's agent is not root, and in a container its uid has no name on the host.
func TestDriverWorksUnderTheSocketOwnersUID(t *testing.T) {
	const owner, stranger = "42435", "42436"
	const script = `
import sys
from ovsfw_neutron import client
port = {"id": "a", "mac_address": "fa:16:3e:00:00:01", "fixed_ips": ["10.0.0.1"], "security_groups": ["ssh"]}
rule = {"direction": "ingress", "ethertype": "IPv4", "protocol": "tcp", "port_range_min": 22, "port_range_max": 22}
client.sync(sys.argv[1], 60, {"ports": [port], "trusted": ["b", "out"], "rules": {"ssh": [rule]}})
`
	w := newWorld(t)
	w.AddFlows("table=0,priority=0,actions=resubmit(,60)\ntable=60,priority=3,actions=NORMAL")
	public := lab.TempDir(t)
	lab.Must(t, os.Chmod(public, 0o755))
	lab.Must(t, os.CopyFS(public, os.DirFS(lab.Source(t, "openstack/driver"))))
	w.Run("chmod -R a+rX %s", public)
	socket := public + "/run/driver.sock"
	w.daemon("--driver-socket %s --driver-socket-owner %s", socket, owner)
	lab.Until(t, "the socket is its owner's", func() bool {
		uid, _, _ := w.Try("", "stat", "-c%u", socket)
		return uid == owner+"\n"
	})
	syncAs := func(uid string) []string {
		return []string{"setpriv", "--reuid", uid, "--regid", uid, "--clear-groups", "env", "-C", public, lab.Python, "-B", "-c", script, socket}
	}
	w.fails(1, "Permission denied", syncAs(stranger))
	w.Feed("", syncAs(owner)...)
	w.open(w.out, w.a, tcp(w.out, w.a, 22))
	w.drops(w.out, w.a, tcp(w.out, w.a, 23))
}

// A policy without ports would close every VM that the restarted agent has yet to name.
func TestDriverSendsNothingUntilItHasAPort(t *testing.T) {
	t.Parallel()
	const script = `
from unittest import mock
from neutron.conf.agent import securitygroups_rpc
from ovsfw_neutron import client, driver
securitygroups_rpc.register_securitygroups_opts()
with mock.patch.object(client, "sync") as sync:
    firewall = driver.OvsfwFirewallDriver(mock.Mock())
    firewall.remove_trusted_ports(["gone"])
    print(sync.call_count)
    firewall.prepare_port_filter({"device": "a"})
    print(sync.call_args.args[2]["removed"])
`
	printed := lab.NewNamespace(t).Feed(script, "env", "PYTHONPATH="+lab.Source(t, "openstack/driver"), lab.Python, "-B", "-")
	equal(t, "syncs before the first port, and what the first one removes", printed, "0\n{'gone'}\n")
}

// The agent keeps only what the last chunk of ports has asked for. In a real one, chance decides which that is.
func TestDriverGetsMembersOfBothFamiliesWhateverAChunkNames(t *testing.T) {
	t.Parallel()
	const script = `
from unittest import mock
from neutron.api.rpc.handlers.securitygroups_rpc import SecurityGroupServerAPIShim as Shim
from ovsfw_neutron import agent
agent.ask_for_members_of_both_families()
server = mock.Mock()
server._select_ips_for_remote_group.return_value = {"g": {("10.0.0.2", None), ("fd00::2", None)}}
print(Shim._get_security_group_member_ips(server, None, {"sg_member_ips": {"g": {"IPv4": set()}}})["sg_member_ips"])
`
	printed := lab.NewNamespace(t).Feed(script, "env", "PYTHONPATH="+lab.Source(t, "openstack/driver"), lab.Python, "-B", "-")
	equal(t, "members", printed, "{'g': {'IPv4': {('10.0.0.2', None)}, 'IPv6': {('fd00::2', None)}}}\n")
}

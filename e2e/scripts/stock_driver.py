"""Run Neutron's own firewall driver on the switch in OVS_RUNDIR.

Reads one JSON request to a line, and answers each with the seconds that it took. A request has
the server's answer to security_group_info_for_devices under "info", and what the agent has
heard: "restart", "new" ports, and the groups with changed "rules" or "members".

The agent's firewall class, the driver, privsep, ovs-ofctl and conntrack are the real ones, with
default settings. The server, the agent's loop and its os-ken bridge class are not there.
"""

import eventlet
import eventlet.tpool

eventlet.monkey_patch()  # As the agent does, before any other import.

import argparse
import json
import os
import sys
import time
from typing import Any

from neutron.agent import securitygroups_rpc
from neutron.agent.common import ovs_lib
from neutron.conf.agent import common as agent_conf
from neutron.conf.agent.database import agents_db
from neutron.conf.plugins.ml2.drivers import ovs_conf
from neutron.plugins.ml2.drivers.openvswitch.agent.openflow import br_cookie
from oslo_concurrency import lockutils
from oslo_config import cfg


class Bridge(br_cookie.OVSBridgeCookieMixin, ovs_lib.OVSBridge):  # type: ignore[misc]
    def run_ofctl(self, cmd: str, args: list[str], process_input: str | None = None) -> str:
        """Fail where Neutron would only log."""
        output: str | None = super().run_ofctl(cmd, args, process_input)
        if output is None:
            raise RuntimeError(f"ovs-ofctl {cmd} failed")
        return output

    def dump_flows(self, _table: int) -> list[object]:
        """The driver starts on an empty bridge, where no conjunction ID is taken."""
        return []


class Server:
    def __init__(self) -> None:
        self.info: dict[str, Any] = {}

    def security_group_info_for_devices(self, _context: None, ids: list[str]) -> dict[str, Any]:
        return {
            "devices": {device: self.info["devices"][device] for device in ids},
            "security_groups": self.info["security_groups"],
            "sg_member_ips": {
                group: {family: {tuple(pair) for pair in pairs} for family, pairs in ips.items()}
                for group, ips in self.info["sg_member_ips"].items()
            },
        }


def configure(driver: str, per_port: bool) -> None:
    agent_conf.register_root_helper(cfg.CONF)
    ovs_conf.register_ovs_agent_opts(cfg.CONF)
    agents_db.register_db_agents_opts(cfg.CONF)
    cfg.CONF([], default_config_files=[], default_config_dirs=[])
    cfg.CONF.set_override("ovsdb_connection", f"unix:{os.environ['OVS_RUNDIR']}/db.sock", "OVS")
    cfg.CONF.set_override("openflow_processed_per_port", per_port, "OVS")
    cfg.CONF.set_override("firewall_driver", driver, "SECURITYGROUP")
    cfg.CONF.set_override("root_helper", "env", "AGENT")  # Unlike sudo, it keeps OVS_RUNDIR.
    lockutils.set_defaults(os.environ["OVS_RUNDIR"])
    agent_conf.setup_privsep()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--per-port", action="store_true", help="set openflow_processed_per_port")
    parser.add_argument("--driver", default="openvswitch", help="or iptables_hybrid")
    arguments = parser.parse_args()
    configure(arguments.driver, arguments.per_port)
    # Newer releases print to standard output, so the answers get it to themselves.
    answers = os.fdopen(os.dup(sys.stdout.fileno()), "w")
    os.dup2(sys.stderr.fileno(), sys.stdout.fileno())
    server = Server()
    agent: Any = None
    while line := eventlet.tpool.execute(sys.stdin.readline):  # The OVSDB client runs meanwhile.
        request = json.loads(line)
        server.info = request["info"]
        if request["restart"]:
            cfg.CONF.set_override("permitted_ethertypes", request["ethertypes"], "SECURITYGROUP")
            agent = securitygroups_rpc.SecurityGroupAgentRpc(
                None, server, defer_refresh_firewall=True, integration_bridge=Bridge("br-int")
            )
        start = time.monotonic()
        agent.security_groups_rule_updated(request["rules"])
        agent.security_groups_member_updated(request["members"])
        agent.setup_port_filters(set(request["new"]), set())
        print(time.monotonic() - start, file=answers, flush=True)


if __name__ == "__main__":
    main()

"""Print what the driver would send for some ports. "fwctl doctor" runs this.

It asks Neutron over the message bus with the agent's settings, and changes nothing.
"""

from __future__ import annotations

import argparse
import os
import sys

from neutron import objects
from neutron.agent import resource_cache, rpc
from neutron.api.rpc.handlers.securitygroups_rpc import SecurityGroupServerAPIShim
from neutron.common import config
from neutron.conf.agent import securitygroups_rpc
from neutron_lib import context
from oslo_config import cfg

from ovsfw_neutron import agent, client, driver, names


def describe(port_ids: list[str]) -> dict[str, object]:
    cache = resource_cache.RemoteResourceCache(rpc.CacheBackedPluginApi.RESOURCE_TYPES)
    agent.ask_for_members_of_both_families()
    server = SecurityGroupServerAPIShim(cache)
    info = server.security_group_info_for_devices(context.get_admin_context(), port_ids)
    rules = info["security_groups"]
    names.add_rule_ids(cache, rules)
    known = {port for port in port_ids if cache.get_resource_by_id("Port", port)}
    return {
        "ports": driver.describe_ports(info["devices"]),
        "trusted": known - info["devices"].keys(),
        "rules": rules,
        "members": info["sg_member_ips"],
        "groups": names.describe_groups(cache, rules),
        "permitted_ethertypes": cfg.CONF.SECURITYGROUP.permitted_ethertypes,
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--agent-config", action="append", default=[], metavar="FILE")
    parser.add_argument("--port", action="append", default=[], metavar="ID")
    arguments = parser.parse_args()
    # Newer releases of Neutron print to standard output, so the answer gets it to itself.
    answer = os.fdopen(os.dup(sys.stdout.fileno()), "wb")
    os.dup2(sys.stderr.fileno(), sys.stdout.fileno())

    config.register_common_config_options()
    securitygroups_rpc.register_securitygroups_opts()
    config.init(
        [
            f"--config-{'dir' if os.path.isdir(path) else 'file'}={path}"
            for path in arguments.agent_config
        ]
    )
    objects.register_objects()
    answer.write(client.encode(describe(arguments.port)))
    answer.close()


if __name__ == "__main__":
    main()

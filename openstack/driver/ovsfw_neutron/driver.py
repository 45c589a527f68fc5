"""Neutron's FirewallDriver. It only keeps the agent's data and hands it to fwctl."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from typing import Any

from neutron.agent import firewall
from oslo_config import cfg

from ovsfw_neutron import agent, client, logs, names

Port = dict[str, Any]
Rule = Mapping[str, Any]

# fwctl's default cookie, "ovsfw" in ASCII.
COOKIE = 0x6F76736677

PORT_KEYS = (
    "name",
    "network_id",
    "project_id",
    "mac_address",
    "fixed_ips",
    "allowed_address_pairs",
    "security_groups",
    "port_security_enabled",
    "device_owner",
)

cfg.CONF.register_opts(
    [
        cfg.StrOpt("socket", default="/run/ovsfw/driver.sock", help="fwctl's --driver-socket."),
        cfg.IntOpt("timeout", default=90, min=1, help="Seconds to wait for a commit."),
    ],
    "ovsfw",
)


def describe_ports(ports: Mapping[str, Port]) -> list[Port]:
    """Return what fwctl needs to know of the agent's ports."""
    return [
        {"id": device, **{key: port[key] for key in PORT_KEYS if key in port}}
        for device, port in ports.items()
    ]


class OvsfwFirewallDriver(firewall.FirewallDriver):  # type: ignore[misc]
    """Each commit sends everything, so neither side needs to know that the other restarted."""

    provides_arp_spoofing_protection = True

    def __init__(self, integration_bridge: Any) -> None:
        # The agent deletes flows whose cookie is not reserved. Its public call reserves only a
        # random one, under which a daemon that is down would lose all its flows.
        integration_bridge._reserved_cookies.add(COOKIE)
        integration_bridge.add_protocols("OpenFlow10", "OpenFlow14")
        # Not used here, but Neutron's own code looks for the bridge under this name.
        self.int_br = integration_bridge.deferred()

        self._ports: dict[str, Port] = {}
        self._trusted: set[str] = set()
        self._removed: set[str] = set()
        self._rules: dict[str, list[Rule]] = {}
        self._members: dict[str, dict[str, Any]] = {}
        self._groups: dict[str, names.Group] = {}
        self._log_follower = logs.Follower()
        self._logs: list[dict[str, Any]] | None = None
        self._deferred = False
        self._may_commit = False
        agent.adapt(self)

    @property
    def ports(self) -> dict[str, Port]:
        return dict(self._ports)

    def prepare_port_filter(self, port: Port) -> None:
        self.update_port_filter(port)

    def apply_port_filter(self, port: Port) -> None:
        self.update_port_filter(port)

    def update_port_filter(self, port: Port) -> None:
        self._ports[port["device"]] = dict(port)
        self._trusted.discard(port["device"])
        self._removed.discard(port["device"])
        self._commit()

    def remove_port_filter(self, port: Port) -> None:
        self._ports.pop(port["device"], None)
        self._removed.add(port["device"])
        self._commit()

    def process_trusted_ports(self, port_ids: Iterable[str]) -> None:
        self._trusted.update(port_ids)
        self._removed -= self._trusted
        self._commit()

    def remove_trusted_ports(self, port_ids: Iterable[str]) -> None:
        gone = set(port_ids) - self._ports.keys()
        self._trusted -= gone
        self._removed |= gone
        self._commit()

    def update_security_group_rules(self, sg_id: str, rules: Iterable[Rule]) -> None:
        self._rules[sg_id] = list(rules)

    def update_security_group_members(self, sg_id: str, ips: Mapping[str, Any]) -> None:
        self._members[sg_id] = dict(ips)

    def security_group_updated(self, *_args: object, **_kwargs: object) -> None:
        """Do nothing: the agent follows this with the new rules and members."""

    def filter_defer_apply_on(self) -> None:
        self._deferred = True

    def filter_defer_apply_off(self) -> None:
        self._deferred = False
        self._commit()

    def health(self) -> Mapping[str, object]:
        return client.health(cfg.CONF.ovsfw.socket, cfg.CONF.ovsfw.timeout)

    def update_groups(self, groups: Mapping[str, names.Group]) -> None:
        self._groups.update(groups)

    def ports_to_refilter(self) -> set[str]:
        self._log_follower.start()  # Only now is it certain that a real agent is around us.
        latest = self._log_follower.logs
        if latest == self._logs:
            return set()
        self._logs = latest
        return set(self._ports)

    def all_ports_are_named(self) -> None:
        self._may_commit = True
        self._commit()

    def _commit(self) -> None:
        """Raise DaemonError unless the flows are in, which makes the agent try again."""
        # Until the agent has named a port, a policy would only close the ports that it has.
        self._may_commit |= bool(self._ports or self._trusted)
        if self._deferred or not self._may_commit:
            return
        removed = set(self._removed)
        client.sync(
            cfg.CONF.ovsfw.socket,
            cfg.CONF.ovsfw.timeout,
            {
                "ports": describe_ports(self._ports),
                "trusted": self._trusted,
                "removed": removed,
                "rules": self._rules,
                "members": self._members,
                "groups": self._groups,
                "logs": self._logs,
                "permitted_ethertypes": cfg.CONF.SECURITYGROUP.permitted_ethertypes,
            },
        )
        self._removed -= removed
        if removed:
            self._forget_unused_groups()

    def _forget_unused_groups(self) -> None:
        """The agent never says that a group is gone."""
        used = {group for port in self._ports.values() for group in port.get("security_groups", ())}
        self._rules = {group: rules for group, rules in self._rules.items() if group in used}
        remotes = {
            rule.get("remote_group_id") or rule.get("remote_address_group_id")
            for rules in self._rules.values()
            for rule in rules
        }
        self._members = {group: ips for group, ips in self._members.items() if group in remotes}
        self._groups = {g: known for g, known in self._groups.items() if g in used or g in remotes}

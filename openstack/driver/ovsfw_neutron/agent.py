"""What the driver must change in the agent around it, which has no hook for any of this."""

from __future__ import annotations

import functools
import sys
from collections.abc import Callable, Mapping
from typing import Any, Protocol

from neutron.agent import rpc, securitygroups_rpc
from neutron.api.rpc.handlers.securitygroups_rpc import SecurityGroupServerAPIShim

from ovsfw_neutron import names

AGENT_MODULE = "neutron.plugins.ml2.drivers.openvswitch.agent.ovs_neutron_agent"


class Driver(Protocol):
    """What the changed agent asks of the driver."""

    def health(self) -> Mapping[str, object]:
        """Return the daemon's, or raise if it is down."""

    def update_groups(self, groups: Mapping[str, names.Group]) -> None:
        """Take the names and projects of some groups."""

    def ports_to_refilter(self) -> set[str]:
        """Return those whose policy has changed without the agent's knowing."""

    def all_ports_are_named(self) -> None:
        """Take note that the agent has been through every port since its start."""


def adapt(driver: Driver) -> None:
    """Make all of the changes. A second call replaces them."""
    _report_the_daemons_health(driver)
    ask_for_members_of_both_families()
    _pass_names_on(driver)
    _ask_driver_for_changes(driver)
    module = sys.modules.get(AGENT_MODULE)
    if module is not None:
        _let_agent_direct_egress(module.OVSNeutronAgent)
        _tell_when_all_ports_are_named(module.OVSNeutronAgent, driver)


def _wrap(owner: type, name: str, around: Callable[..., Any]) -> None:
    """Put around in a method's place. It gets the method, and then that one's arguments."""
    method = getattr(owner, name)
    method = getattr(method, "ovsfw_original", method)

    @functools.wraps(method)
    def wrapper(*args: Any, **kwargs: Any) -> Any:
        return around(method, *args, **kwargs)

    wrapper.ovsfw_original = method  # type: ignore[attr-defined]
    setattr(owner, name, wrapper)


def _report_the_daemons_health(driver: Driver) -> None:
    """Without its daemon the agent filters nothing new, so Neutron must see it as dead.

    The agent then logs the failure, and tries again at its next report.
    """

    def report(
        method: Callable[..., Any],
        api: object,
        context: object,
        agent_state: dict[str, Any],
        *args: Any,
        **kwargs: Any,
    ) -> Any:
        agent_state["configurations"]["ovsfw"] = driver.health()
        return method(api, context, agent_state, *args, **kwargs)

    _wrap(rpc.PluginReportStateAPI, "report_state", report)


def ask_for_members_of_both_families() -> None:
    """The agent asks about its ports in chunks, and keeps only the last chunk's members.

    A chunk gets those of the IP versions that its own rules name, so the others would be lost.
    """

    def widen(
        method: Callable[..., Any],
        server: object,
        context: object,
        sg_info: dict[str, Any],
        *args: Any,
    ) -> Any:
        for families in sg_info["sg_member_ips"].values():
            families.setdefault("IPv4", set())
            families.setdefault("IPv6", set())
        return method(server, context, sg_info, *args)

    for name in ("_get_security_group_member_ips", "_get_address_group_ips"):
        _wrap(SecurityGroupServerAPIShim, name, widen)


def _pass_names_on(driver: Driver) -> None:
    """The agent has the names of groups and the IDs of rules, and keeps both from its driver."""

    def name(method: Callable[..., Any], server: Any, *args: Any, **kwargs: Any) -> Any:
        sg_info = method(server, *args, **kwargs)
        names.add_rule_ids(server.rcache, sg_info["security_groups"])
        driver.update_groups(names.describe_groups(server.rcache, sg_info["security_groups"]))
        return sg_info

    _wrap(SecurityGroupServerAPIShim, "security_group_info_for_ports", name)


def _ask_driver_for_changes(driver: Driver) -> None:
    """The agent's loop calls this method every two seconds, and tries again whatever fails."""

    def ask(method: Callable[..., Any], sg_agent: Any) -> Any:
        sg_agent.devices_to_refilter |= driver.ports_to_refilter()
        return method(sg_agent)

    _wrap(securitygroups_rpc.SecurityGroupAgentRpc, "firewall_refresh_needed", ask)


def _tell_when_all_ports_are_named(agent_class: type, driver: Driver) -> None:
    """On a host without ports the agent never calls its driver, but it does clean its bridges."""

    def tell(method: Callable[..., Any], agent: object) -> Any:
        driver.all_ports_are_named()
        return method(agent)

    _wrap(agent_class, "cleanup_stale_flows", tell)


def _let_agent_direct_egress(agent_class: Any) -> None:
    """With explicitly_egress_direct, the agent leaves the flows for that to any OpenFlow driver.

    ovsfw hands allowed packets back to the agent's flows, so the agent must write them after all.
    """
    agent_class.direct_for_non_openflow_firewall = property(
        lambda agent: agent.conf.AGENT.explicitly_egress_direct
    )

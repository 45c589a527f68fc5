"""What the driver must change in the agent around it, which has no hook for any of this."""

from __future__ import annotations

import functools
import sys
from collections.abc import Callable
from typing import Any

from neutron.agent import rpc
from neutron.api.rpc.handlers import securitygroups_rpc

AGENT_MODULE = "neutron.plugins.ml2.drivers.openvswitch.agent.ovs_neutron_agent"


def adapt(check_daemon: Callable[[], None]) -> None:
    """Make all of the changes. A second call replaces them."""
    _report_only_beside_daemon(check_daemon)
    _ask_for_members_of_both_families()
    _let_agent_direct_egress()


def _wrap(owner: type, name: str, before: Callable[..., None]) -> None:
    """Have a method call before first, with the same arguments."""
    method = getattr(owner, name)
    method = getattr(method, "ovsfw_original", method)

    @functools.wraps(method)
    def wrapper(*args: Any, **kwargs: Any) -> Any:
        before(*args, **kwargs)
        return method(*args, **kwargs)

    wrapper.ovsfw_original = method  # type: ignore[attr-defined]
    setattr(owner, name, wrapper)


def _report_only_beside_daemon(check_daemon: Callable[[], None]) -> None:
    """Without its daemon the agent filters nothing new, so Neutron must see it as dead.

    The agent logs the failure, and tries again at its next report.
    """
    _wrap(rpc.PluginReportStateAPI, "report_state", lambda *_args, **_kwargs: check_daemon())


def _ask_for_members_of_both_families() -> None:
    """The agent asks about its ports in chunks, and keeps only the last chunk's members.

    A chunk gets those of the IP versions that its own rules name, so the others would be lost.
    """

    def widen(_server: object, _context: object, sg_info: dict[str, Any], *_: object) -> None:
        for families in sg_info["sg_member_ips"].values():
            families.setdefault("IPv4", set())
            families.setdefault("IPv6", set())

    for name in ("_get_security_group_member_ips", "_get_address_group_ips"):
        _wrap(securitygroups_rpc.SecurityGroupServerAPIShim, name, widen)


def _let_agent_direct_egress() -> None:
    """With explicitly_egress_direct, the agent leaves the flows for that to any OpenFlow driver.

    ovsfw hands allowed packets back to the agent's flows, so the agent must write them after all.
    """
    module = sys.modules.get(AGENT_MODULE)
    if module is not None:
        module.OVSNeutronAgent.direct_for_non_openflow_firewall = property(
            lambda agent: agent.conf.AGENT.explicitly_egress_direct
        )

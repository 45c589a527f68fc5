"""How Neutron calls the groups and rules that the agent hands to its driver."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

import netaddr

Group = Mapping[str, "str | None"]
Rules = Mapping[str, Sequence[dict[str, Any]]]

# With a prefix, these are all that tells two rules of a group apart.
RULE_KEYS = (
    "direction",
    "ethertype",
    "protocol",
    "port_range_min",
    "port_range_max",
    "remote_group_id",
    "remote_address_group_id",
)
PREFIX_KEYS = ("remote_ip_prefix", "source_ip_prefix", "dest_ip_prefix")
REMOTE_TYPES = {"remote_group_id": "SecurityGroup", "remote_address_group_id": "AddressGroup"}


def _content(rule: Mapping[str, Any]) -> tuple[object, ...]:
    prefixes = (str(netaddr.IPNetwork(rule[key]).cidr) for key in PREFIX_KEYS if rule.get(key))
    return (*(rule.get(key) for key in RULE_KEYS), *prefixes)


def add_rule_ids(cache: Any, rules_by_group: Rules) -> None:
    """Give each rule the ID of the one in the agent's cache that says the same."""
    for group, rules in rules_by_group.items():
        cached = cache.get_resources("SecurityGroupRule", {"security_group_id": (group,)})
        ids = {_content(rule.to_dict()): rule.id for rule in cached}
        for rule in rules:
            rule["id"] = ids.get(_content(rule))


def describe_groups(cache: Any, rules_by_group: Rules) -> dict[str, Group]:
    """Return the name and project of each group, and of each that a rule names."""
    types = dict.fromkeys(rules_by_group, "SecurityGroup")
    for rules in rules_by_group.values():
        for rule in rules:
            types.update({rule[key]: kind for key, kind in REMOTE_TYPES.items() if rule.get(key)})
    found = (cache.get_resource_by_id(kind, group) for group, kind in types.items())
    return {g.id: {"name": g.name, "project_id": g.project_id} for g in found if g is not None}

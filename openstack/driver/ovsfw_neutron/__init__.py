"""Neutron's side of ovsfw: set ``firewall_driver = ovsfw``."""

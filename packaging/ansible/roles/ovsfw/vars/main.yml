ovsfw_modes:
  driver:
    firewall_driver: ovsfw
    source: [--driver-socket, "{{ ovsfw_driver_socket }}", --driver-socket-owner, "{{ ovsfw_agent_user }}"]
  watcher:
    firewall_driver: noop
    source: [--os-cloud, "{{ ovsfw_cloud }}", --transport-url-file, "{{ ovsfw_agent_config | first }}"]

ovsfw_driver_line: '^\s*firewall_driver\s*[=:]\s*(\S+)'
# This has the agent's firewall_driver from before the takeover.
ovsfw_memo: /etc/ovsfw/previous-driver
ovsfw_fwctl: [fwctl, --bridge, "{{ ovsfw_bridge }}"]

# Iptables kept floods from the VMs, and ovsfw is to go on doing so after the last hybrid plug has left.
ovsfw_flags: "{{ ovsfw_modes[ovsfw_mode].source + (['--flood', 'filter'] if 'iptables' in ovsfw_previous_driver | lower else []) }}"

# The gates ask for this too, because a policy that "fwctl apply" once left is healthy without a daemon.
ovsfw_daemon_runs: "{{ (ovsfw_status.stdout | from_json).daemon | default(none) is not none }}"

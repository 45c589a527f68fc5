# The directory, on the machine that runs Ansible, that "make package" has filled.
# If it is empty, the packages must be on the hosts already.
ovsfw_packages: ""

# "driver" or "watcher".
ovsfw_mode: driver
# For the watcher: its cloud in the hosts' clouds.yaml.
ovsfw_cloud: ovsfw
# More flags for the daemon alone, such as --log-file.
ovsfw_daemon_flags: ""
# More flags for the doctor alone, such as --preview-command.
ovsfw_doctor_flags: []

# The files that the agent reads, in its order. The last has its firewall_driver.
ovsfw_agent_config:
  - /etc/neutron/neutron.conf
  - /etc/neutron/plugins/ml2/openvswitch_agent.ini
ovsfw_agent_user: neutron
ovsfw_agent_stop: [systemctl, stop, neutron-openvswitch-agent]
ovsfw_agent_start: [systemctl, start, neutron-openvswitch-agent]
ovsfw_agent_python: [/usr/bin/python3]
ovsfw_bridge: br-int
ovsfw_driver_socket: /run/ovsfw/driver.sock

# How long a host may take to become healthy, or its agent to take it back.
ovsfw_patience: 10m

# OpenNebula's KVM driver goes through libvirt, so a port is found by its MAC. Its "ovswitch" network
# driver then adds a flow that takes the port's packets past ovsfw, which "fwctl status" names.
# Delete it after each start, migration and hot-plug:
#   ovs-ofctl del-flows BRIDGE table=0,in_port=one-7-0
version: 1
security_groups:
  - name: web
    rules:
      - {direction: egress, ethertype: both}
      - {direction: ingress, ethertype: both, protocol: tcp, ports: [80, 443]}
ports:
  - name: web1
    mac_address: "02:00:c0:00:02:0a"
    fixed_ips: [192.0.2.10]
    security_groups: [web]

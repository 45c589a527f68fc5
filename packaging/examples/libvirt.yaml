# libvirt, with <virtualport type='openvswitch'/>. It sets iface-id, vm-id and attached-mac, and
# renames vnetN at each start, so leave out "interface": the port is then found by its MAC.
version: 1
security_groups:
  - name: web
    rules:
      - {direction: egress, ethertype: both}
      - {direction: ingress, ethertype: both, protocol: tcp, ports: [80, 443]}
ports:
  - name: web1
    # Or, for one of a VM's interfaces: external_ids: {iface-id: UUID}
    mac_address: "52:54:00:12:34:56"
    # Leases, and IPv6 addresses that the guest picks itself, need no typing. A static one does.
    learn: [dhcp, ipv6]
    fixed_ips: [192.0.2.10]
    security_groups: [web]

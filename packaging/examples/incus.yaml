# Incus picks a random interface name unless you fix one:
#   incus config device set web1 eth0 host_name=web1-eth0 hwaddr=10:66:6a:12:34:56
version: 1
security_groups:
  - name: web
    rules:
      - {direction: egress, ethertype: both}
      - {direction: ingress, ethertype: both, protocol: tcp, ports: [80, 443]}
ports:
  - name: web1
    interface: web1-eth0
    mac_address: "10:66:6a:12:34:56"
    fixed_ips: [192.0.2.10]
    security_groups: [web]

# XCP-ng marks both a vif and its tap twin with the VIF's UUID (xe vif-list). Both are filtered,
# and share one conntrack zone.
version: 1
security_groups:
  - name: web
    rules:
      - {direction: egress, ethertype: both}
      - {direction: ingress, ethertype: both, protocol: tcp, ports: [80, 443]}
ports:
  - name: web1
    external_ids: {xs-vif-uuid: 6f1c2b0e-53a7-4c58-9d0a-1b2c3d4e5f60}
    mac_address: "3a:5e:77:12:34:56"
    fixed_ips: [192.0.2.10]
    security_groups: [web]

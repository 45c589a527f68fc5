# Proxmox VE names a VM's interface tap<VMID>i<N>, and a container's veth<VMID>i<N>. Turn the
# interface's own "Firewall" box off: it would put a Linux bridge in between.
version: 1
security_groups:
  - name: web
    rules:
      - {direction: egress, ethertype: both}
      - {direction: ingress, ethertype: both, protocol: tcp, ports: [80, 443]}
ports:
  - name: web1
    interface: tap100i0
    mac_address: "bc:24:11:12:34:56"
    fixed_ips: [192.0.2.10]
    security_groups: [web]

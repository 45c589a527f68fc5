name: ovsfw
arch: ${ARCH}
version: ${VERSION}
section: net
maintainer: The ovsfw project
license: Apache-2.0
description: |
  Stateful security-group firewall for Open vSwitch
  fwctl turns a policy file, or Neutron's security groups, into one atomic change
  of a bridge's flows, and clears wrong conntrack marks.
overrides:
  # Not a dependency: the switch may run in a container, and "fwctl check" needs none.
  deb: {suggests: [openvswitch-switch]}
  rpm: {suggests: [openvswitch]}
contents:
  - {src: "${STAGE}/fwctl", expand: true, dst: /usr/bin/fwctl}
  - {src: packaging/ovsfw.service, dst: /usr/lib/systemd/system/ovsfw.service}
  - {src: packaging/ovsfw@.service, dst: /usr/lib/systemd/system/ovsfw@.service}
  - {src: packaging/ovsfw-standby.service, dst: /usr/lib/systemd/system/ovsfw-standby.service}
  - {src: packaging/switch.sh, dst: /usr/libexec/ovsfw/switch.sh, file_info: {mode: 0755}}
  - {src: packaging/ovsfw-departures.*, dst: /usr/lib/systemd/system/}
  - {src: packaging/ovs-vswitchd.conf, dst: /usr/lib/systemd/system/ovs-vswitchd.service.d/ovsfw.conf}
  - {src: packaging/libvirt-hook.sh, dst: /etc/libvirt/hooks/qemu.d/ovsfw, type: config|noreplace, file_info: {mode: 0755}}
  # Everybody edits this file, so any change to it would stop their upgrade with a question.
  - {src: packaging/ovsfw.env, dst: /etc/ovsfw/ovsfw.env, type: config|noreplace, file_info: {mode: 0600}}
  - {src: packaging/logrotate, dst: /etc/logrotate.d/ovsfw, type: config|noreplace}
  - {src: packaging/fail2ban/ovsfw.conf, dst: /etc/fail2ban/action.d/ovsfw.conf, type: config|noreplace}
  - {dst: /etc/ovsfw/policy.d, type: dir}
  - {dst: /etc/ovsfw/bridges, type: dir}
  - {src: "${STAGE}/man/*", expand: true, dst: /usr/share/man/man8/}
  - {src: "${STAGE}/fwctl.bash", expand: true, dst: /usr/share/bash-completion/completions/fwctl}
  - {src: "${STAGE}/fwctl.fish", expand: true, dst: /usr/share/fish/vendor_completions.d/fwctl.fish}
  - {src: "${STAGE}/fwctl.zsh", expand: true, dst: /usr/share/zsh/vendor-completions/_fwctl, packager: deb}
  - {src: "${STAGE}/fwctl.zsh", expand: true, dst: /usr/share/zsh/site-functions/_fwctl, packager: rpm}
  - {src: "${STAGE}/policy.schema.json", expand: true, dst: /usr/share/ovsfw/policy.schema.json}
  - {src: packaging/alerts.yaml, dst: /usr/share/ovsfw/alerts.yaml}
  - {src: packaging/dashboard.json, dst: /usr/share/ovsfw/dashboard.json}
  - {src: packaging/selinux/ovsfw.cil, dst: /usr/share/ovsfw/selinux/ovsfw.cil}
  - {src: packaging/ansible, type: tree, dst: /usr/share/ovsfw/ansible}
  - {src: packaging/examples/*, dst: /usr/share/ovsfw/examples/}
  - {src: docs/*.md, dst: /usr/share/doc/ovsfw/}
  - {src: docs/*.svg, dst: /usr/share/doc/ovsfw/}
  - {src: CHANGELOG.md, dst: /usr/share/doc/ovsfw/CHANGELOG.md}
  - {src: LICENSE, dst: /usr/share/doc/ovsfw/copyright}
scripts:
  postinstall: packaging/postinstall.sh
  preremove: packaging/preremove.sh
  postremove: packaging/postremove.sh

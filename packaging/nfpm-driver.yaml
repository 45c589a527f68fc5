name: python3-ovsfw-neutron
arch: all
version: ${VERSION}
section: python
maintainer: The ovsfw project
license: Apache-2.0
description: |
  Neutron firewall driver that hands security groups to fwctl daemon
  With it, Neutron's Open vSwitch agent takes firewall_driver = ovsfw.
# Not ovsfw itself, which stays on the host when the agent runs in a container.
depends: [python3-neutron]
contents:
  - {src: "${STAGE}/python", expand: true, type: tree, dst: /usr/lib/python3/dist-packages, packager: deb}
  # Each Python has its own directory: these are those of Enterprise Linux 9 and 10.
  - {src: "${STAGE}/python/ovsfw_neutron", expand: true, type: tree, dst: /usr/lib/python3.9/site-packages/ovsfw_neutron, packager: rpm}
  - {src: "${STAGE}/python/ovsfw_neutron", expand: true, type: tree, dst: /usr/lib/python3.12/site-packages/ovsfw_neutron, packager: rpm}
  - {src: "${STAGE}/python/*.dist-info/*", expand: true, dst: "/usr/lib/python3.9/site-packages/ovsfw_neutron-${VERSION}.dist-info/", packager: rpm}
  - {src: "${STAGE}/python/*.dist-info/*", expand: true, dst: "/usr/lib/python3.12/site-packages/ovsfw_neutron-${VERSION}.dist-info/", packager: rpm}
  - {src: LICENSE, dst: /usr/share/doc/python3-ovsfw-neutron/copyright}

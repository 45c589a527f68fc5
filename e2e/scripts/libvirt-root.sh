#!/bin/bash
# Print the path of a root of Debian 12 with systemd, Open vSwitch, libvirt and QEMU. The first run
# builds it in the cache folder, from this machine's Debian mirror. Run as root.
# Debian packages: mmdebstrap debian-archive-keyring
set -euo pipefail
root=${XDG_CACHE_HOME:-$HOME/.cache}/ovsfw/libvirt/bookworm
packages=systemd,systemd-sysv,dbus,openvswitch-switch,libvirt-daemon-system,libvirt-clients,qemu-system-x86
packages+=,iproute2,ethtool,iputils-ping,procps,netbase

"$(dirname "$0")/debian-root.sh" "$root" bookworm --include="$packages" >&2
echo "$root"

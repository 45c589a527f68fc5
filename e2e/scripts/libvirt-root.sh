#!/bin/bash
# Print the path of a root of Debian 12 with systemd, Open vSwitch, libvirt and QEMU. The first run
# builds it in the cache folder, from this machine's Debian mirror. Run as root.
# Debian packages: mmdebstrap debian-archive-keyring
set -euo pipefail
root=${XDG_CACHE_HOME:-$HOME/.cache}/ovsfw/libvirt/bookworm
packages=systemd,systemd-sysv,dbus,openvswitch-switch,libvirt-daemon-system,libvirt-clients,qemu-system-x86
packages+=,iproute2,ethtool,iputils-ping,procps,netbase

mkdir -p "$(dirname "$root")"
exec 9>"$root.lock"
flock 9
if [[ ! -d $root ]]; then
	# shellcheck disable=SC2016
	mirror=$(apt-get indextargets --format '$(REPO_URI)' 'Label: Debian' | sed -n 1p)
	# The draft gets its name only when it is whole, so a run that is cut short leaves no broken root.
	draft=$(mktemp -d "$root.XXXXXX")
	chmod 755 "$draft"
	unshare --mount mmdebstrap --quiet --mode=root --variant=apt --include="$packages" \
		--aptopt="$(apt-config dump | grep -iE '^Acquire::(https?::|Check-|Retries)' || true) Acquire::Languages none;" \
		--dpkgopt=force-unsafe-io --dpkgopt='path-exclude=/usr/share/locale/*' \
		bookworm "$draft" "deb ${mirror:-http://deb.debian.org/debian} bookworm main" >&2
	mv -T "$draft" "$root"
fi
echo "$root"

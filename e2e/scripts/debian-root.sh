#!/bin/bash
# Build a small root of a Debian release from this machine's mirror, unless it is there. Run as root.
#
#   debian-root.sh DIR RELEASE [MMDEBSTRAP-OPTION...]
#
# Debian packages: mmdebstrap debian-archive-keyring
set -euo pipefail
(($# >= 2)) || { sed -n '2,/^set /s/^# \?//p' "$0" >&2; exit 2; }
root=$1 release=$2
shift 2

mkdir -p "$(dirname "$root")"
exec 9>"$root.lock"
flock 9
[[ ! -d $root ]] || exit 0

echo "Building a root of Debian $release in $root"
# shellcheck disable=SC2016
mirror=$(apt-get indextargets --format '$(REPO_URI)' 'Label: Debian' | sed -n 1p)
# The draft gets its name only when it is whole, so a run that is cut short leaves no broken root.
draft=$(mktemp -d "$root.XXXXXX")
chmod 755 "$draft"
# Packages' scripts run as root, and may signal process 1 or set the host's name.
unshare --mount --pid --fork --kill-child --mount-proc --ipc --uts mmdebstrap --quiet --mode=root --variant=apt \
	--aptopt="$(apt-config dump | grep -iE '^Acquire::(https?::|Check-|Retries)' || true) Acquire::Languages none;" \
	--dpkgopt=force-unsafe-io --dpkgopt='path-exclude=/usr/share/locale/*' "$@" \
	"$release" "$draft" "deb ${mirror:-http://deb.debian.org/debian} $release main"
mv -T "$draft" "$root"

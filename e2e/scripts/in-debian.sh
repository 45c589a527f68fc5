#!/bin/bash
# Run a command of this checkout on another release of Debian. Run as root, inside the checkout.
#
#   in-debian.sh RELEASE COMMAND [ARG...]      for example: in-debian.sh trixie make demo
#
# The first run builds a small root of that release in the cache folder, from this machine's
# Debian mirror. What the command installs there stays for the next run. The checkout, Go and Go's
# caches are bound in. The command sees no other process, and what it starts ends with it.
# Debian packages: mmdebstrap debian-archive-keyring
set -euo pipefail
(($# >= 2)) || { sed -n '2,/^set /s/^# \?//p' "$0" >&2; exit 2; }
((EUID == 0)) || { echo "in-debian: run as root" >&2; exit 1; }
release=$1
shift
root=${XDG_CACHE_HOME:-$HOME/.cache}/ovsfw/debian/$release

# enter is process 1 of the new namespaces. It stays beside the command, to reap orphans.
enter() {
	local path
	mount --bind "$root" "$root" # "ip netns" needs / to be a mount point.
	mount -t tmpfs run "$root/run"
	for path in /proc /sys /dev "${shared[@]}"; do
		mkdir -p "$root$path"
		mount --rbind "$path" "$root$path"
	done
	# A lab sets only the sysctls of its own network namespaces. The rest belong to this machine.
	for path in "$root"/sys "$root"/proc/sys/{fs,kernel,vm}; do
		mount --rbind -o ro "$path" "$path"
	done
	chroot "$root" env -C "$PWD" -u TMPDIR PATH="$goroot/bin:/usr/sbin:/usr/bin" LC_ALL=C.UTF-8 "$@"
}

"$(dirname "$0")/debian-root.sh" "$root" "$release" --include=make,git,ca-certificates,netbase,procps \
	--dpkgopt='path-exclude=/usr/share/doc/*'
# Apt and Go must find and trust the same servers as they do outside.
cp -L --remove-destination /etc/resolv.conf /etc/hosts "$root/etc/"
cp -L /etc/ssl/certs/ca-certificates.crt "$root/etc/ssl/certs/"

checkout=$(realpath "$(dirname "$0")/../..")
goroot=$(go env GOROOT) GOCACHE=$(go env GOCACHE) GOMODCACHE=$(go env GOMODCACHE)
GOPROXY=$(go env GOPROXY) GOFLAGS=$(go env GOFLAGS)
export GOCACHE GOMODCACHE GOPROXY GOFLAGS
mkdir -p "$GOCACHE" "$GOMODCACHE"
shared=("$checkout" "$goroot" "$GOCACHE" "$GOMODCACHE")
if [[ -f $checkout/.git ]]; then # A work tree keeps its history elsewhere.
	shared+=("$(git -c safe.directory='*' -C "$checkout" rev-parse --path-format=absolute --git-common-dir)")
fi
# The command installs packages too, so it is kept apart as the build of the root is.
exec unshare --mount --propagation private --pid --fork --kill-child --mount-proc --ipc --uts \
	bash -euc "$(declare -p root goroot shared; declare -f enter); enter \"\$@\"; exit" - "$@"

#!/bin/bash
# Print the path of a small root of Debian 12 as a tar file. The first run builds it in the cache folder. Run as root.
# Debian packages: mmdebstrap debian-archive-keyring
set -euo pipefail
root=${XDG_CACHE_HOME:-$HOME/.cache}/ovsfw/container/bookworm

if [[ ! -f $root.tar ]]; then
	"$(dirname "$0")/debian-root.sh" "$root" bookworm --include=ca-certificates >&2
	# Apt must trust the same mirror as it does outside.
	install -D -m 0644 /etc/ssl/certs/ca-certificates.crt "$root/etc/ssl/certs/ca-certificates.crt"
	tar -C "$root" -cf "$root.draft" .
	mv "$root.draft" "$root.tar"
fi
echo "$root.tar"

#!/bin/bash
# Install those of the named Debian packages that are missing, and say so. Their services are
# neither started nor enabled: the labs run private copies.
set -euo pipefail

missing=()
for package in "$@"; do
	[[ $(dpkg-query -W -f '${db:Status-Status}' "$package" 2>/dev/null) == installed ]] || missing+=("$package")
done
((${#missing[@]})) || exit 0
command -v apt-get >/dev/null || { echo "This is not Debian. Make sure that you have: ${missing[*]}" >&2; exit 0; }
((EUID == 0)) || exec sudo "$0" "${missing[@]}"

echo "Installing missing packages, without starting or enabling their services: ${missing[*]}"
veto=/usr/sbin/policy-rc.d
if [[ ! -e $veto ]]; then
	trap 'rm -f "$veto"' EXIT
	printf '#!/bin/sh\nexit 101\n' >"$veto"
	chmod +x "$veto"
fi
enabled() { find /etc/systemd/system -type l -path '*.wants/*' 2>/dev/null | sort; }
before=$(enabled || true)
apt-get -qq update
DEBIAN_FRONTEND=noninteractive apt-get -qq -o DPkg::Lock::Timeout=300 install --no-install-recommends "${missing[@]}" >/dev/null
comm -13 <(echo "$before") <(enabled) | xargs -r rm --

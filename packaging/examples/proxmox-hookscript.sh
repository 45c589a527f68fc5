#!/bin/sh
# A Proxmox VE hook script that carries a VM's connections along when it migrates.
#
#   install -m 755 proxmox-hookscript.sh /var/lib/vz/snippets/ovsfw.sh      (on every node)
#   qm set 100 --hookscript local:snippets/ovsfw.sh
#
# The destination does the work, over the SSH trust that a cluster's nodes have. For a bridge that
# is not the service's, add --bridge to both commands. It never fails a start or a migration.
vmid=$1 phase=$2
[ "$phase" = post-start ] && [ -n "$PVE_MIGRATED_FROM" ] || exit 0
config=${PVE_NODE_DIR:-/etc/pve/local}/qemu-server/$vmid.conf

# Since Proxmox VE 8.2 each node's host key is in a file of its own, under the node's name.
source_fwctl() {
	known=${PVE_NODE_DIR:-/etc/pve/local}/../$PVE_MIGRATED_FROM/ssh_known_hosts
	address=$(sed -n "s/^ *\"$PVE_MIGRATED_FROM\":.*\"ip\": *\"\([^\"]*\)\".*/\1/p" "${PVE_MEMBERS:-/etc/pve/.members}")
	set -- -o "HostKeyAlias=$PVE_MIGRATED_FROM" "root@${address:-$PVE_MIGRATED_FROM}" fwctl "$@"
	[ ! -e "$known" ] || set -- -o "UserKnownHostsFile=$known" -o GlobalKnownHostsFile=none "$@"
	timeout 20 ssh -n -o BatchMode=yes "$@"
}

fetch() {
	# The VM's file moves to this node when the source has paused it for good. Give up after two hours.
	tries=0
	until [ -e "$config" ]; do
		[ $((tries += 1)) -le 144000 ] || return
		sleep 0.05
	done
	# Snapshots follow in sections of their own.
	sed -n '/^\[/q; s/^net\([0-9]*\):.*=\(\([0-9A-Fa-f]\{2\}:\)\{5\}[0-9A-Fa-f]\{2\}\).*/\2/p' "$config" | while read -r mac; do
		source_fwctl connections --export "$mac" | fwctl connections --import -
	done
}

(fetch 2>&1 | logger -t ovsfw-hook) </dev/null >/dev/null 2>&1 &
exit 0

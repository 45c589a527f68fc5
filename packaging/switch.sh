#!/bin/sh
# What ovs-vswitchd.service runs around the switch's start, so that it never forwards for a filtered VM without
# its filter. It must work when fwctl does not, and must never fail the switch.
#
#   switch.sh hold              before the start: have the switch forward nothing
#   switch.sh restore           after it: put each bridge's flows back, or else shut its VMs, and release
#   switch.sh release           end the hold, if it is ours
#   switch.sh reload OPTION...  "ovs-ctl OPTION... restart", with the restore before the switch forwards
#
# The hold stops every bridge, the host's own too. So a bridge gets this many seconds:
patience=${OVSFW_RESTORE_SECONDS:-20}

settings=${FWCTL_CONFIG_DIR:-/etc/ovsfw}/ovsfw.env
state_dir=${FWCTL_STATE_DIR:-$(sed -nE "/^#/d; s/.*(FWCTL_STATE_DIR=|--state-dir[= ]+)[\"']?([^\"' ]+).*/\\2/p" "$settings" 2>/dev/null | tail -n 1)}
state_dir=${state_dir:-/var/lib/ovsfw}

vsctl() { ovs-vsctl --timeout=10 "$@"; }

# bridges prints those that exist, and for which a policy is stored.
bridges() {
	vsctl --no-wait list-br | while read -r bridge; do
		for file in json next.json outdated.json fallback; do
			if [ -e "$state_dir/$bridge.$file" ]; then
				echo "$bridge"
				break
			fi
		done
	done
}

is_set() { [ -n "$(vsctl --no-wait --if-exists get Open_vSwitch . "$1")" ]; }

# A wait that someone else has set, as a reload of the switch does, is theirs to end.
hold() {
	vsctl --no-wait set Open_vSwitch . external_ids:ovsfw-guarded=true
	if [ -n "$(bridges)" ] && ! is_set other_config:flow-restore-wait; then
		vsctl --no-wait set Open_vSwitch . other_config:flow-restore-wait=true external_ids:ovsfw-hold=true
	fi
}

release() {
	if is_set external_ids:ovsfw-hold; then
		vsctl "$@" remove Open_vSwitch . other_config flow-restore-wait -- remove Open_vSwitch . external_ids ovsfw-hold
	fi
}

# shut serves a bridge by the fallback that fwctl has left. The daemon, or a later "fwctl restore", undoes it.
shut() {
	fallback=$state_dir/$1.fallback
	echo "ovsfw: the policy of $1 could not be restored, so its VMs are shut until \"fwctl restore\" works" >&2
	sed -n 's/^flow //p' "$fallback" | ovs-ofctl --timeout=10 --no-names add-flows "$1" -
	sed -n 's/^shut //p' "$fallback" | while IFS= read -r interface; do
		port=$(vsctl --no-wait --if-exists get Interface "$interface" ofport)
		[ "$port" -gt 0 ] 2>/dev/null || continue
		for flag in no-forward no-receive no-packet-in; do
			ovs-ofctl --timeout=10 mod-port "$1" "$port" $flag
		done
	done
}

restore_bridge() { timeout --kill-after=1 "$patience" fwctl restore --state-dir "$state_dir" --bridge "$1"; }

restore_all() {
	bridges | {
		while read -r bridge; do
			{ restore_bridge "$bridge" || shut "$bridge"; } </dev/null &
		done
		wait
	}
}

# The end of a wait clears each bridge that has a controller. Its VMs are shut until the flows are in again.
restore_controlled() {
	is_set other_config:flow-restore-wait && return
	bridges | while read -r bridge; do
		[ -z "$(vsctl --no-wait get-controller "$bridge")" ] || restore_bridge "$bridge" </dev/null
	done
}

# Open vSwitch's own restart saves the flows, sets a wait, starts the switch, loads the flows and ends the wait.
# It saves no meter and no port's flag, so ours go in before. ovs-lib calls these functions, and
# sets variables with short names, such as "state".
# shellcheck disable=SC2317
reload() {
	scripts=/usr/share/openvswitch/scripts options=$*
	# shellcheck source=/dev/null
	. $scripts/ovs-lib
	stop_ovsdb() { :; }
	start_ovsdb() { :; }
	add_managers() { :; }
	# shellcheck disable=SC2086
	stop_forwarding() { $scripts/ovs-ctl $options stop; }
	# shellcheck disable=SC2086
	start_forwarding() { $scripts/ovs-ctl $options start && restore_all; }
	restart || exit
}

case $1 in
hold) hold ;;
restore)
	restore_all
	release
	restore_controlled
	;;
release) release --no-wait ;;
reload)
	shift
	reload "$@"
	restore_controlled
	;;
*)
	echo "usage: $0 hold | restore | release | reload OPTION..." >&2
	exit 2
	;;
esac
exit 0

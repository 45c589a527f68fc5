#!/bin/bash
# The systemctl of lab-machine.sh: start, stop, restart, enable or disable one of two units.
set -euo pipefail
pid_file=$LAB_DIR/run/ovsfw.pid

start_daemon() {
	local command arguments
	command=$(sed -n 's/^ExecStart=//p' /usr/lib/systemd/system/ovsfw.service)
	arguments=$(sed -n 's/^FWCTL_ARGS=//p' /etc/ovsfw/ovsfw.env | tail -n 1)
	# shellcheck disable=SC2016,SC2086
	setsid -f sh -c 'echo $$ >"$0"; exec "$@"' "$pid_file" ${command/'$FWCTL_ARGS'/$arguments} </dev/null >>"$LAB_DIR/log/ovsfw.log" 2>&1
}

stop_daemon() {
	local pid
	pid=$(cat "$pid_file" 2>/dev/null) || return 0
	rm "$pid_file"
	while [[ $(readlink "/proc/$pid/exe") == /usr/bin/fwctl* ]]; do # After an upgrade it ends in "(deleted)".
		[[ -v asked ]] || kill "$pid"
		asked=1
		sleep 0.1
	done
}

case "$1 $2" in
"start neutron-openvswitch-agent" | "stop neutron-openvswitch-agent") "$LAB_SCRIPTS/openstack-lab.sh" "$1" "$LAB_DIR" agent ;;
"stop ovsfw") stop_daemon ;;
"restart ovsfw")
	stop_daemon
	start_daemon
	;;
"enable ovsfw" | "disable ovsfw") test -e /usr/lib/systemd/system/ovsfw.service ;;
*)
	echo "the lab's systemctl cannot $*" >&2
	exit 1
	;;
esac

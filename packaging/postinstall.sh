#!/bin/sh
# A running daemon moves to the new binary, which changes no flow. A stopped one stays stopped.
set -e
if [ -d /run/systemd/system ]; then
	systemctl daemon-reload
	systemctl try-restart ovsfw.service 'ovsfw@*.service'
	# From the switch's next start on, its unit sees to this.
	if systemctl --quiet is-active ovs-vswitchd.service; then
		ovs-vsctl --timeout=10 --no-wait set Open_vSwitch . external_ids:ovsfw-guarded=true || true
	fi
	systemctl restart ovsfw-standby.service
	# libvirt looks for hooks only when it starts or reloads. Neither disturbs a domain.
	for unit in libvirtd.service virtqemud.service; do
		if systemctl --quiet is-active $unit; then
			systemctl reload $unit || echo "ovsfw: restart $unit, so that it finds the migration hook" >&2
		fi
	done
fi

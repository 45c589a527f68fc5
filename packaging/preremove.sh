#!/bin/sh
# Leave a host that works without ovsfw. An upgrade changes nothing here: dpkg then says "upgrade", and rpm 1.
case $1 in
remove | 0) ;;
*) exit 0 ;;
esac
if [ -d /run/systemd/system ]; then
	systemctl stop ovsfw-standby.service ovsfw.service 'ovsfw@*.service' ovsfw-departures.path ovsfw-departures.service
	systemctl --quiet disable ovsfw.service ovsfw@.service
fi
# It names what it could not do, and a switch that is away must not keep the package in place.
/usr/bin/fwctl uninstall || true
ovs-vsctl --timeout=10 --no-wait remove Open_vSwitch . external_ids ovsfw-guarded 2>/dev/null || true

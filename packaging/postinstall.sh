#!/bin/sh
# A running daemon moves to the new binary, which changes no flow. A stopped one stays stopped.
set -e
if [ -d /run/systemd/system ]; then
	systemctl daemon-reload
	systemctl try-restart ovsfw.service
fi

#!/bin/bash
# Run Neutron's agents that make namespaces, for the lab host in DIR, until this is killed.
#
#   neutron-agents.sh DIR l3|dhcp|metadata...
#
# They get a /run/netns of their own, because two hosts give one router the same name. They get
# their own process IDs too, so that dnsmasq, haproxy and radvd end with them.
set -euo pipefail
(($$ == 1)) || exec unshare --mount --pid --fork --kill-child --mount-proc "$0" "$@"

dir=$1
shift
mount -t tmpfs netns /run/netns
# Each gratuitous ARP waits a second for no answer, and must not hold privsep's one thread meanwhile.
install -D /dev/stdin "$dir/bin/arping" <<-END
	#!/bin/sh
	$(command -v arping) "\$@" >/dev/null 2>&1 &
END
# An HA router runs this beside its keepalived.
install /dev/stdin "$dir/bin/neutron-keepalived-state-change" <<-END
	#!/bin/sh
	exec /usr/bin/python3 $(realpath "$(dirname "$0")")/neutron_program.py neutron-keepalived-state-change "\$@"
END
PATH=$dir/bin:$PATH
for agent in "$@"; do
	TMPDIR=$dir/tmp /usr/bin/python3 "$(dirname "$0")/neutron_program.py" "neutron-$agent-agent" \
		--config-file "$dir/etc/neutron.conf" --config-file "$dir/etc/routing.conf" >>"$dir/log/$agent.log" 2>&1 &
done
wait

#!/bin/bash
# Have a released fwctl store all that a user's would, and keep that beside the release's policy.yaml.
# Run as root. The switch and etcd are private ones.
#
#   record-release.sh FWCTL fixtures/release/COMMIT
#
# Debian packages: openvswitch-switch etcd-server etcd-client curl
set -euo pipefail
(($# == 2)) || { sed -n '2,/^set /s/^# \?//p' "$0" >&2; exit 2; }
[[ ${OVSFW_APART:-} ]] || OVSFW_APART=1 exec unshare --net --mount --pid --fork --mount-proc "$0" "$@"
fwctl=$(realpath "$1") out=$(realpath "$2")/stored

# State names a list by its whole path, which must be the same wherever this runs.
mount -t tmpfs work /srv
cd /srv
export OVS_RUNDIR=/srv OVS_LOGDIR=/srv OVS_DBDIR=/srv FWCTL_STATE_DIR=/srv/state FWCTL_CONFIG_DIR=/nonexistent
ip link set lo up
ovsdb-tool create conf.db
ovsdb-server conf.db --remote=punix:db.sock --detach
ovs-vswitchd --enable-dummy=override --disable-system --pidfile --detach
ovs-vsctl add-br br-int -- set Bridge br-int datapath_type=dummy fail_mode=secure
for port in a:01 b:02 stranger:07; do
	ovs-vsctl add-port br-int "${port%:*}" tag=5 -- set Interface "${port%:*}" type=dummy \
		external_ids:iface-id="${port%:*}" external_ids:attached-mac="\"fa:16:3e:00:00:${port#*:}\""
done
etcd --data-dir etcd 2>etcd.log &
etcd=(--etcd http://localhost:2379)

await() { for _ in $(seq 100); do "$@" >/dev/null 2>&1 && return; sleep 0.1; done; "$@"; }
learn() {
	curl -sf --unix-socket state/br-int.sock http://fwctl/v1/order \
		-d '{"learned": [{"mac": "fa:16:3e:00:00:01", "address": "10.0.0.77", "by": "dhcp", "until": "2999-01-01T00:00:00Z"}]}'
}

rm -rf "$out"
mkdir -p "$out/state"
printf '198.51.100.0/24\n2001:db8:5::/48\n' >list.txt
sed 's/except:/file: list.txt, except:/' "$out/../policy.yaml" >first.yaml
sed 's/ports: 8008/ports: 8009/' first.yaml >second.yaml

"$fwctl" apply -f first.yaml
"$fwctl" daemon -f second.yaml &
await "$fwctl" reload
learn
"$fwctl" block 203.0.113.7
"$fwctl" block 2001:db8:bad::/48 --for 2000000h
"$fwctl" rollback
ovs-appctl netdev-dummy/receive b 'eth(src=fa:16:3e:00:00:02,dst=fa:16:3e:00:00:01),eth_type(0x0800),'\
'ipv4(src=10.0.0.2,dst=10.0.0.1,proto=17,tos=0,ttl=64,frag=no),udp(src=40000,dst=53)'
"$fwctl" connections --export a >"$out/connections"
"$fwctl" history -o json >"$out/history.json"
"$fwctl" export --last-good >"$out/in-force.yaml"
kill $! && wait $!
cp -r state/br-int.json state/br-int.history second.yaml list.txt "$out/state"

"$fwctl" remove
"$fwctl" daemon "${etcd[@]}" --host-id hv1 &
await "$fwctl" fleet push -f first.yaml --wait "${etcd[@]}"
"$fwctl" export "${etcd[@]}" >"$out/fleet-earlier.yaml"
"$fwctl" fleet push -f second.yaml --wait "${etcd[@]}"
learn
for address in 203.0.113.7 203.0.113.8; do "$fwctl" block "$address" "${etcd[@]}"; done
"$fwctl" unblock 203.0.113.8 "${etcd[@]}"
await sh -c 'etcdctl get --prefix /ovsfw/shared/learned | grep dhcp'
"$fwctl" export "${etcd[@]}" >"$out/fleet-current.yaml"
kill $! && wait $!
etcdctl get --prefix /ovsfw -w json >"$out/fleet.json"

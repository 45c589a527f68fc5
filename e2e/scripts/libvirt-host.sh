#!/bin/bash
# Boot a libvirt host under its own systemd, and return when it has powered off. Run as root.
#
#   libvirt-host.sh ROOT DIR NUMBER NETNS SHARED
#
# ROOT is what libvirt-root.sh printed. What the host writes goes to DIR, so a second run with the
# same DIR is a reboot. NETNS is the path of a network namespace with the devices eth0 and eth1. The
# host puts eth0 into its bridge br0 at 192.0.2.NUMBER, and has 198.51.100.NUMBER on eth1 for
# migrations. It sees the directory SHARED as /srv/shared.
# Debian packages: systemd-container
set -euo pipefail
(($# == 5)) || { sed -n '2,/^set /s/^# \?//p' "$0" >&2; exit 2; }
[[ ${OVSFW_OWN_MOUNTS:-} ]] || OVSFW_OWN_MOUNTS=1 exec unshare --mount --propagation private "$0" "$@"
root=$1 dir=$2 number=$3 netns=$4 shared=$5

configure() {
	cd "$dir/root"
	echo "host$number" >etc/hostname
	echo "127.0.0.1 localhost host$number" >etc/hosts
	tr -d - </proc/sys/kernel/random/uuid >etc/machine-id
	# The kernel is this machine's, so the host loads no module, and its switch runs in userspace.
	printf '#!/bin/sh\n' >usr/share/openvswitch/scripts/ovs-kmod-ctl
	printf '%s\n' 'user = "root"' 'group = "root"' 'security_driver = "none"' 'cgroup_controllers = []' \
		'namespaces = []' 'remember_owner = 0' >>etc/libvirt/qemu.conf
	printf '%s\n' 'auth_tcp = "none"' 'host_uuid_source = "machine-id"' >>etc/libvirt/libvirtd.conf
	cat >etc/systemd/system/lab-network.service <<-END
		[Unit]
		After=openvswitch-switch.service ovs-vswitchd.service
		PartOf=ovs-vswitchd.service
		Before=libvirtd.service
		[Service]
		Type=oneshot
		RemainAfterExit=yes
		ExecStart=ovs-vsctl --may-exist add-br br0 -- set Bridge br0 datapath_type=netdev -- --may-exist add-port br0 eth0
		ExecStart=ip address replace 192.0.2.$number/24 dev br0
		ExecStart=ip address replace 198.51.100.$number/24 dev eth1
		ExecStart=sh -c 'for device in br0 eth0 eth1; do ip link set \$\$device up; done'
		[Install]
		WantedBy=multi-user.target ovs-vswitchd.service
	END
	systemctl --quiet --root=. enable lab-network.service libvirtd-tcp.socket
	systemctl --quiet --root=. mask libvirt-guests.service console-getty.service
	cd /
}

mkdir -p "$dir"/{upper,work,root}
mount -t overlay -o "lowerdir=$root,upperdir=$dir/upper,workdir=$dir/work" host "$dir/root"
[[ -e $dir/upper/etc/hostname ]] || configure
mount -t tmpfs run /run # systemd-nspawn keeps its locks there.

# The host's systemd gets a cgroup of its own, below ours, in each hierarchy that it manages.
groups=()
while IFS=: read -r _ controller path; do
	case $controller in
	name=systemd) groups+=("/sys/fs/cgroup/systemd${path%/}/ovsfw-lab-$$") ;;
	"") groups+=("$(findmnt -nfo TARGET -t cgroup2)${path%/}/ovsfw-lab-$$") ;;
	esac
done </proc/self/cgroup
mkdir "${groups[@]}"
trap 'find "${groups[@]}" -depth -type d -delete' EXIT
(
	for group in "${groups[@]}"; do echo "$BASHPID" >"$group/cgroup.procs"; done
	echo "$BASHPID" >"$dir/nspawn.pid"
	exec setpriv --pdeathsig KILL systemd-nspawn --quiet --boot --register=no --keep-unit --console=passive --link-journal=no \
		--resolv-conf=off --timezone=off --machine="host$number" --directory="$dir/root" \
		--network-namespace-path="$netns" --capability=CAP_NET_ADMIN --bind="$shared:/srv/shared"
)

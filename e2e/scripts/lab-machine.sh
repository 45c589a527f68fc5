#!/bin/bash
# Give the host of an OpenStack lab a system of its own, where packages can be installed, until this is killed.
#
#   lab-machine.sh DIR LAB-DIR
#
# Its /etc, /usr and /var are throwaway layers over this machine's. DIR/sh is a shell in it, once that file is there.
# It has no systemd. Its systemctl runs the agent as the lab does, and the daemon as the installed unit says.
set -euo pipefail
[[ -v LAB_OWN_MOUNTS ]] || LAB_OWN_MOUNTS=1 exec unshare --mount --propagation private "$0" "$@"
dir=$1 lab=$2 scripts=$(realpath "$(dirname "$0")")

mkdir "$dir/layers"
mount -t tmpfs layers "$dir/layers"
for top in etc usr var; do
	mkdir "$dir/layers/$top" "$dir/layers/$top.work"
	mount -t overlay -o "lowerdir=/$top,upperdir=$dir/layers/$top,workdir=$dir/layers/$top.work" "$top" "/$top"
done
[[ ! -d /run/systemd ]] || mount -t tmpfs systemd /run/systemd # Packages must not find this machine's.
rm -rf /etc/ovsfw
install "$scripts/lab-systemctl.sh" /usr/bin/systemctl

cat >"$dir/sh.draft" <<END
#!/bin/sh
. $lab/openrc
export LAB_DIR=$lab LAB_SCRIPTS=$scripts FWCTL_STATE_DIR=$FWCTL_STATE_DIR FWCTL_CONFIG_DIR=/etc/ovsfw PATH=/usr/sbin:/usr/bin
exec nsenter --target $$ --mount --net /bin/sh "\$@"
END
chmod +x "$dir/sh.draft"
mv "$dir/sh.draft" "$dir/sh"
exec sleep 2h

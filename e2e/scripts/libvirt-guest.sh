#!/bin/bash
# Write a guest's kernel and initramfs into DIR. The guest asks for its addresses as a modern one
# does, echoes on TCP ports 22 and 23, and has a shell on its serial port.
#
#   libvirt-guest.sh DIR
#
# Debian packages: those of kernel-lab.sh
set -euo pipefail
(($# == 1)) || { sed -n '2,/^set /s/^# \?//p' "$0" >&2; exit 2; }
scripts=$(realpath "$(dirname "$0")")
cache=${LAB_CACHE:-${XDG_CACHE_HOME:-$HOME/.cache}/ovsfw/kernel}
[[ -f $cache/version ]] || "$scripts/kernel-lab.sh" true >&2 # That fetches the kernel.
version=$(<"$cache/version")

work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT
mkdir "$work"/{bin,modules,proc,sys,dev,tmp}
cp /bin/busybox "$work/bin/"
CGO_ENABLED=0 go -C "$scripts" build -buildvcs=false -ldflags='-s -w' -o "$work/bin/talk" ../talk
n=10
for module in $(modprobe -d "$cache" -S "$version" --show-depends -a virtio_pci virtio_net ipip |
	awk '/^insmod/ && !seen[$2]++ { print $2 }'); do
	cp "$module" "$work/modules/$((n++)).ko"
done

cat >"$work/bin/use-lease" <<'END'
#!/bin/sh
[ "$1" != bound ] || ip address add "$ip/$mask" dev "$interface"
END
cat >"$work/bin/bring-up" <<'END'
#!/bin/sh
echo 3 >"/proc/sys/net/ipv6/conf/$1/addr_gen_mode" # Stable-privacy addresses, which the MAC does not give away.
ip link set "$1" up
udhcpc -i "$1" -s /bin/use-lease -T 1 -A 1 -f >/dev/null 2>&1 &
END
cat >"$work/init" <<'END'
#!/bin/busybox sh
/bin/busybox --install -s /bin
mount -t proc proc /proc; mount -t sysfs sys /sys; mount -t devtmpfs dev /dev
for module in /modules/*; do insmod "$module"; done
echo 1 >/proc/sys/net/ipv4/conf/all/arp_ignore
ip link set lo up
bring-up eth0
for port in 22 23; do nc -ll -p $port -e cat & done
stty -echo
while read -r line; do eval "$line"; done
END
chmod +x "$work/init" "$work"/bin/*
(cd "$work" && find . | cpio --quiet -o -H newc) >"$1/initrd.img"
cp "$cache/boot/vmlinuz-$version" "$1/vmlinuz"

#!/bin/sh
# Runs a command in a QEMU guest that has the memory controller and Yama, so that this machine's own are left alone.
# The guest has no network, and sees this machine's files read-only. The command runs as an ordinary user, in a
# subgroup of a cgroup that is delegated as systemd 249 does it: by its owner, with no mark.
# After --systemd it runs as root instead, under this machine's systemd with none of its units. New ones go in /run/units.
# It needs: apt-get install qemu-system-x86 linux-image-amd64 busybox-static systemd
# KERNEL_ROOT names another folder than / in which the kernel's package is unpacked.
set -eu
root=${KERNEL_ROOT:-}
[ -n "$(find "$root/boot" -name 'vmlinuz-*')" ] || { echo "No kernel is in $root/boot: see the top of $0." >&2; exit 1; }
kernel=$(ls -v "$root"/boot/vmlinuz-* | tail -n 1)
modules=$root/lib/modules/${kernel##*/vmlinuz-}
work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT
mkdir "$work/image" "$work/image/host"
cp "$(command -v busybox)" "$work/image"
# Each comes after those that it needs.
needed="virtio_ring virtio virtio_pci_legacy_dev virtio_pci_modern_dev virtio_pci netfs fscache 9pnet 9pnet_virtio 9p"
for name in $needed; do find "$modules" -name "$name.ko" -exec cp {} "$work/image" \;; done

cat >"$work/image/init" <<EOF
#!/busybox sh
for name in $needed; do [ ! -e /\$name.ko ] || /busybox insmod /\$name.ko; done
/busybox mount -t 9p -o ro,trans=virtio,version=9p2000.L,cache=loose,msize=512000 host /host
exec /busybox chroot /host /bin/sh -ec "\$(/busybox cat /script)"
EOF
cat >"$work/image/script" <<EOF
export PATH=/usr/sbin:/usr/bin HOME=/run TMPDIR=/run PYTHONDONTWRITEBYTECODE=1
mount -t proc proc /proc
mount -t sysfs sys /sys
mount -t devtmpfs dev /dev
mount -t tmpfs run /run
mkdir /dev/shm
mount -t tmpfs shm /dev/shm
# As on Ubuntu.
echo 1 >/proc/sys/kernel/yama/ptrace_scope
mount -t cgroup2 cgroups /sys/fs/cgroup
busybox ip link set lo up
cd '$PWD'
echo '"\$@"; echo "guest exit status \$?"; busybox poweroff -f' >/run/report
EOF

if [ "$1" = --systemd ]; then
    shift
    cat >>"$work/image/script" <<EOF
mount -t tmpfs state /var/lib
mkdir /run/units
for name in sysinit basic; do printf '[Unit]\\nDefaultDependencies=no\\n' >/run/units/\$name.target; done
cat >/run/units/command.service <<UNIT
[Service]
Environment=HOME=/run TMPDIR=/run PYTHONDONTWRITEBYTECODE=1
WorkingDirectory=$PWD
ExecStart=/bin/sh /run/report $*
StandardOutput=tty
UNIT
export SYSTEMD_UNIT_PATH=/run/units SYSTEMD_GENERATOR_PATH=/run/none
exec /lib/systemd/systemd --unit=command.service --show-status=no --log-target=console --log-level=notice
EOF
else
    cat >>"$work/image/script" <<EOF
echo +memory >/sys/fs/cgroup/cgroup.subtree_control
unit=/sys/fs/cgroup/unit.service
mkdir -p \$unit/main
echo \$\$ >\$unit/main/cgroup.procs
chown -R nobody \$unit
# It may read any file, since the interpreter may lie in a private home.
sh /run/report setpriv --reuid=nobody --regid=nogroup --clear-groups \\
    --inh-caps=+dac_read_search --ambient-caps=+dac_read_search $*
EOF
fi
chmod +x "$work/image/init"
(cd "$work/image" && find . | busybox cpio -o -H newc >../initrd 2>/dev/null)

# An emulated guest's clock counts its instructions, so that a busy host makes nothing time out.
qemu-system-x86_64 -accel ${ACCELERATOR:-tcg -icount shift=0} -m 1024 -nic none -nographic -no-reboot \
    -virtfs local,path=/,mount_tag=host,security_model=none,readonly=on,multidevs=remap \
    -kernel "$kernel" -initrd "$work/initrd" -append "console=ttyS0 loglevel=1 panic=-1" </dev/null | tee "$work/output"
grep -q 'guest exit status 0' "$work/output"

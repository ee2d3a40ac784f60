#!/bin/sh
# Runs a command in a QEMU guest that has the memory controller, so that this machine's own cgroups are left alone.
# The guest has no network, and sees this machine's files read-only. The command runs as an ordinary user, in cgroups
# laid out as systemd does for Delegate=yes with DelegateSubgroup=main.
# It needs: apt-get install qemu-system-x86 linux-image-amd64 busybox-static
# KERNEL_ROOT names another folder than / in which the kernel's package is unpacked.
set -eu
root=${KERNEL_ROOT:-}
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
/busybox chroot /host /bin/sh -ec "\$(/busybox cat /script)"
echo "guest exit status \$?"
/busybox poweroff -f
EOF
cat >"$work/image/script" <<EOF
export PATH=/usr/sbin:/usr/bin HOME=/run TMPDIR=/run PYTHONDONTWRITEBYTECODE=1
mount -t proc proc /proc
mount -t sysfs sys /sys
mount -t devtmpfs dev /dev
mount -t tmpfs run /run
mount -t cgroup2 cgroups /sys/fs/cgroup
busybox ip link set lo up
echo +memory >/sys/fs/cgroup/cgroup.subtree_control
unit=/sys/fs/cgroup/unit
mkdir -p \$unit/main
echo \$\$ >\$unit/main/cgroup.procs
cd '$PWD'
.venv/bin/python -c "import os; os.setxattr('\$unit', 'user.delegate', b'1')"
chown -R nobody \$unit
# It may read any file, since the interpreter may lie in a private home.
exec setpriv --reuid=nobody --regid=nogroup --clear-groups --inh-caps=+dac_read_search --ambient-caps=+dac_read_search $*
EOF
chmod +x "$work/image/init"
(cd "$work/image" && find . | busybox cpio -o -H newc >../initrd 2>/dev/null)

qemu-system-x86_64 -accel "${ACCELERATOR:-tcg}" -m 1024 -nic none -nographic -no-reboot \
    -virtfs local,path=/,mount_tag=host,security_model=none,readonly=on,multidevs=remap \
    -kernel "$kernel" -initrd "$work/initrd" -append "console=ttyS0 loglevel=1 panic=-1" </dev/null | tee "$work/output"
grep -q 'guest exit status 0' "$work/output"

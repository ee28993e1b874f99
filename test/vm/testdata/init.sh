#!/bin/sh
# The guest's first process: sets up a minimal system, runs /job and powers off.
export PATH=/bin

/bin/busybox mkdir -p /proc /sys /dev /tmp
/bin/busybox mount -t proc proc /proc
/bin/busybox --install -s /bin
mount -t sysfs sysfs /sys
mount -t tracefs tracefs /sys/kernel/tracing
mount -t cgroup2 cgroup2 /sys/fs/cgroup
echo +memory >/sys/fs/cgroup/cgroup.subtree_control
mount -t bpf bpf /sys/fs/bpf
mount -t devtmpfs devtmpfs /dev
mkdir /dev/shm
mount -t tmpfs tmpfs /dev/shm
# The root is a tmpfs already, and a mount here would hide a checkout under /tmp.
chmod 1777 /tmp
ip link set lo up

echo "guest: Linux $(uname -r)"
sh /job
echo "guest: exit status $?"
poweroff -f

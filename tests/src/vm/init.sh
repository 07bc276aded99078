#!/bin/sh
# The guest's first process, and the agent that runs the host's commands in it.
set -eu
export PATH=/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin HOME=/root LANG=C.UTF-8

hex() {
    basenc --base16 --wrap=0 "$1"
}

# Each line on the second serial port is a script in hex. The reply is its status and output.
serve() {
    exec </dev/ttyS1 >/dev/ttyS1
    stty raw -echo
    echo ready
    while read -r script; do
        scratch=$(mktemp -d)
        echo "$script" | basenc --base16 --decode >"$scratch/script"
        status=0
        sh -e "$scratch/script" </dev/null >"$scratch/out" 2>"$scratch/err" || status=$?
        echo "done $status,$(hex "$scratch/out"),$(hex "$scratch/err")"
        rm -r "$scratch"
    done
}

if [ "${1:-}" = serve ]; then
    serve
fi

mount -t devtmpfs devtmpfs /dev
# The host's files are on the disk that has no partition.
until [ -e /dev/nvme0n1 ] && [ -e /dev/nvme0n2 ]; do sleep 0.1; done
if [ -e /dev/nvme0n1p1 ]; then files=/dev/nvme0n2; else files=/dev/nvme0n1; fi
tar --extract --file $files --directory / --no-same-owner --keep-directory-symlink --touch
if [ "${1:-}" = systemd ]; then
    exec /lib/systemd/systemd
fi

mkdir -p /dev/pts /dev/shm
mount -t devpts devpts /dev/pts
mount -t tmpfs tmpfs /dev/shm
mount -t proc proc /proc
mount -t sysfs sysfs /sys
mount -t cgroup2 cgroup2 /sys/fs/cgroup
ln -s /proc/self/fd /dev/fd
ip link set lo up
serve

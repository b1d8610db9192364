#!/bin/bash
# Holds the namespaces of one test cluster until its standard input closes. Run it under
# `unshare --mount`. It prints the id of a process whose namespaces can be entered.
#
# The cluster gets its own processes, network, /dev and /run, so it cannot meet an installed
# Slurm. However its owner dies, the input closes, and the kernel ends all that is inside.
set -euo pipefail
cgroups=$1

mount -t tmpfs -o mode=755 tmpfs /run
mkdir -p /run/cluster /run/dev /run/host-cgroup
mount -t tmpfs -o mode=755 tmpfs /run/dev
cp -a /dev/{null,zero,full,random,urandom,tty,fd,stdin,stdout,stderr} /run/dev
mkdir /run/dev/pts /run/dev/shm
mount -t devpts -o newinstance,ptmxmode=666 devpts /run/dev/pts
ln -s pts/ptmx /run/dev/ptmx
chmod 1777 /run/dev/shm
mount --move /run/dev /dev

# Version 1 of these two controllers can be mounted beside either kind of host hierarchy.
if [ "$cgroups" = v1 ]; then
	trap 'find /run/host-cgroup/*/gpu-mem-test-$$ -depth -type d -delete' EXIT
	for controller in devices freezer; do
		mkdir -p /run/host-cgroup/$controller /run/cluster/cgroup/$controller
		mount -t cgroup -o $controller cgroup /run/host-cgroup/$controller
		mkdir /run/host-cgroup/$controller/gpu-mem-test-$$
		mount --bind /run/host-cgroup/$controller/gpu-mem-test-$$ /run/cluster/cgroup/$controller
	done
fi

# Version 2 is the host's own hierarchy, of which the cluster sees a branch as the whole.
branch=/run/host-cgroup/gpu-mem-test-$$
# shellcheck disable=SC2016
in_branch='
	umount /sys/fs/cgroup
	mount -t cgroup2 cgroup2 /sys/fs/cgroup
	cd /sys/fs/cgroup
	echo 0 >keeper/cgroup.procs
	for folder in . system.slice; do echo +cpu +cpuset +memory >$folder/cgroup.subtree_control; done
	exec "$@"'
if [ "$cgroups" = v2 ]; then
	trap 'find /run/host-cgroup/gpu-mem-test-$$ -depth -type d -delete' EXIT
	mount --bind /sys/fs/cgroup /run/host-cgroup
	mkdir -p $branch/{keeper,init.scope,system.slice}
fi

namespaces=(--mount --pid --net --uts --ipc --fork --kill-child --mount-proc)
# shellcheck disable=SC2016
inside='
	echo localhost >/proc/sys/kernel/hostname
	mount -t tmpfs -o mode=755 tmpfs /proc/driver
	# Slurm refuses a cgroup that has a process of another pid namespace, such as the keeper.
	[ "$1" != v2 ] || echo 0 >/sys/fs/cgroup/init.scope/cgroup.procs
	ip link set lo up
	# With 127.0.0.1 alone, getaddrinfo says that there is no IPv4.
	ip address add 127.0.0.2/8 dev lo
	echo "$0"
	read -r _ || true'
(
	keeper=$BASHPID
	if [ "$cgroups" = v2 ]; then
		echo 0 >$branch/cgroup.procs
		exec unshare --cgroup bash -ec "$in_branch" - unshare "${namespaces[@]}" bash -ec "$inside" $keeper v2
	fi
	exec unshare "${namespaces[@]}" bash -ec "$inside" $keeper
)

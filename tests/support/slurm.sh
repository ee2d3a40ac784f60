#!/bin/sh
# Runs a command beside Debian's Slurm: node1 and node2, in the partition "main", with accounting.
#
# Slurm is not installed. `make .slurm/has-slurm` unpacks it, and it is laid over /usr in namespaces that have only
# loopback and no cgroups. Its files are in memory, and its processes end with the command. This takes root.
#
# NODES, NODE_CPUS and NODE_MEBIBYTES size the cluster. Each word of TUNING is a line for slurm.conf.
set -eu
PATH="/usr/sbin:/usr/bin:$PATH"
here=$(dirname "$(realpath "$0")")

if [ $$ != 1 ]; then
    [ -e "$here/../../.slurm/has-slurm" ] || { echo "$0: run 'make .slurm/has-slurm' first" >&2; exit 1; }
    exec unshare --net --uts --ipc --mount --pid --mount-proc --kill-child "$0" "$@"
fi

ip link set lo up
# With no address but 127.0.0.1, getaddrinfo tells Slurm that there is no IPv4.
ip address add 127.0.0.2/8 dev lo
hostname node1
mount -t tmpfs none /sys/fs/cgroup
mount -t tmpfs -o mode=755 none /run
state=/run/slurm
mkdir -p /run/munge /run/mysqld $state/etc/slurm $state/usr/sbin $state/controller $state/database
nodes=$(seq -f node%g "${NODES:-2}")

# Debian's installation would have made these links.
for daemon in slurmctld slurmd slurmstepd; do ln -s $daemon-wlm $state/usr/sbin/$daemon; done
echo 127.0.0.1 localhost $nodes >$state/etc/hosts
echo CgroupPlugin=cgroup/v1 >$state/etc/slurm/cgroup.conf
cat >$state/etc/slurm/slurm.conf <<END
ClusterName=debian
SlurmctldHost=node1
SlurmUser=root
StateSaveLocation=$state/controller
SlurmctldLogFile=$state/slurmctld.log
SlurmdSpoolDir=$state/%n
SlurmdPidFile=$state/%n.pid
SlurmdLogFile=$state/%n.log
SlurmdParameters=config_overrides
ProctrackType=proctrack/linuxproc
TaskPlugin=task/none
SelectType=select/cons_tres
SelectTypeParameters=CR_Core_Memory
DefMemPerCPU=100
AccountingStorageType=accounting_storage/slurmdbd
AccountingStoreFlags=job_comment
MailProg=/bin/true
$(printf "%s\n" ${TUNING-})
$(for node in $nodes; do
    echo "NodeName=$node Port=$((7000 + ${node#node})) CPUs=${NODE_CPUS:-4} RealMemory=${NODE_MEBIBYTES:-4096}"
done)
PartitionName=main Nodes=ALL Default=YES
END
install -m 600 /dev/stdin $state/etc/slurm/slurmdbd.conf <<END
DbdHost=localhost
SlurmUser=root
LogFile=$state/slurmdbd.log
StorageType=accounting_storage/mysql
StorageUser=root
END
mount -t overlay -o "lowerdir=$state/usr:$(realpath "$here/../../.slurm")/usr:/usr" none /usr
mount -t overlay -o "lowerdir=$state/etc:/etc" none /etc

await() {
    for _ in $(seq 600); do "$@" >/dev/null 2>&1 && return; sleep 0.1; done
    echo "$0: gave up waiting for: $*" >&2
    tail $state/*.log >&2
    exit 1
}
listens() { ss -Hltn "sport = $1" | grep -q .; }
all_idle() { [ "$(sinfo -h -o %t)" = idle ]; }

mungekey --keyfile $state/munge.key
munged --force --key-file $state/munge.key --log-file $state/munged.log --seed-file $state/munge.seed
mariadbd --no-defaults --user=root --datadir=$state/database --skip-networking --skip-grant-tables \
    --innodb-log-file-size=16M >$state/mariadbd.log 2>&1 &
await test -S /run/mysqld/mysqld.sock
slurmdbd
await listens 6819
slurmctld
await listens 6817
for node in $nodes; do unshare --uts sh -c "hostname $node && exec slurmd -N $node"; done
await all_idle

# This shell stays, to reap orphans.
"$@"

#!/usr/bin/env bash
# A one-node Slurm on loopback, for trying and testing `orchestrate --slurm`.
#
#   scripts/local-slurm.sh install      Debian's packages; needs root
#   scripts/local-slurm.sh start DIR    then: export SLURM_CONF=DIR/slurm.conf
#   scripts/local-slurm.sh stop DIR
#
# The daemons run as you, with their own key, and keep all their state in DIR.
set -euo pipefail
PATH=$PATH:/usr/sbin
DAEMONS=(munged slurmctld slurmd)

fail() {
    echo "local-slurm: $*" >&2
    exit 1
}

installed() {
    for program in "${DAEMONS[@]}" mungekey sbatch; do
        command -v "$program" >/dev/null || return 1
    done
}

install() {
    installed && return
    apt-get update -qq
    DEBIAN_FRONTEND=noninteractive apt-get install -y -qq --no-install-recommends \
        munge slurm-client slurmctld slurmd
}

write_conf() {
    # Below the kernel's ephemeral ports, and random so that two clusters can run at once.
    local port=$((20000 + RANDOM % 10000)) host
    host=$(hostname -s)
    cat >"$SLURM_CONF" <<EOF
ClusterName=local
SlurmctldHost=$host(127.0.0.1)
SlurmctldPort=$port
SlurmdPort=$((port + 1))
CommunicationParameters=NoCtldInAddrAny,NoInAddrAny
SlurmUser=$(id -un)
SlurmdUser=$(id -un)
AuthInfo=socket=$dir/munge.socket
StateSaveLocation=$dir/state
SlurmdSpoolDir=$dir/spool
SlurmctldPidFile=$dir/slurmctld.pid
SlurmdPidFile=$dir/slurmd.pid
SlurmctldLogFile=$dir/slurmctld.log
SlurmdLogFile=$dir/slurmd.log
MailProg=/bin/true
ProctrackType=proctrack/linuxproc
SelectType=select/cons_tres
SelectTypeParameters=CR_CPU
TaskPlugin=task/none
MpiDefault=none
SchedulerParameters=batch_sched_delay=0,sched_interval=1
SlurmdParameters=config_overrides
KillWait=5
NodeName=$host NodeAddr=127.0.0.1 CPUs=$(nproc) RealMemory=$(awk '/MemTotal/ {print int($2 / 1024)}' /proc/meminfo)
PartitionName=local Nodes=ALL Default=YES State=UP
EOF
}

start() {
    installed || fail "Slurm is not installed; as root, run: $0 install"
    # Slurm listens on whatever address the host's name has.
    [[ $(getent ahostsv4 "$(hostname)") == 127.* ]] ||
        fail "$(hostname) does not resolve to loopback; add it to 127.0.0.1 in /etc/hosts"
    [[ ! -e $dir || -z $(ls -A "$dir") ]] || fail "$dir is not empty; name a new folder"
    mkdir -p "$dir/state" "$dir/spool"
    chmod 700 "$dir"
    write_conf
    trap stop EXIT
    mungekey --create --keyfile="$dir/munge.key"
    # --force, because munged otherwise insists that every user can reach its socket.
    munged --force --socket="$dir/munge.socket" --key-file="$dir/munge.key" --origin=127.0.0.1 \
        --pid-file="$dir/munged.pid" --log-file="$dir/munged.log" --seed-file="$dir/munged.seed"
    slurmctld
    slurmd
    for _ in {1..60}; do
        if [[ $(sinfo --noheader --format=%T) == idle ]]; then
            trap - EXIT
            printf 'export SLURM_CONF=%q\n' "$SLURM_CONF"
            return
        fi
        sleep 0.5
    done
    fail "the node did not come up; see the logs in $dir"
}

# Prints a daemon's process id, unless that id has since passed to another program.
pid_of() {
    local pid
    pid=$(cat "$dir/$1.pid" 2>/dev/null) &&
        [[ $(cat "/proc/$pid/stat" 2>/dev/null) == "$pid ($1) "[!Z]* ]] && echo "$pid"
}

stop() {
    [[ -f $SLURM_CONF ]] || fail "no cluster was started in $dir"
    if pid_of slurmctld >/dev/null && scancel --partition=local; then
        for _ in {1..50}; do
            [[ -n $(squeue --noheader) ]] || break
            sleep 0.2
        done
    fi
    for daemon in slurmd slurmctld munged; do
        pid=$(pid_of $daemon) || continue
        kill "$pid"
        for _ in {1..100}; do
            pid_of $daemon >/dev/null || continue 2
            sleep 0.1
        done
        kill -KILL "$pid"
    done
}

case ${1-}:$# in
install:1) install ;;
start:2 | stop:2)
    dir=$(realpath -m "$2")
    export SLURM_CONF=$dir/slurm.conf
    "$1"
    ;;
*) fail "usage: $0 install | start DIR | stop DIR" ;;
esac

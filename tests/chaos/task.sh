#!/bin/sh
# Every process that a chaos job runs. It keeps its own record, so that the judge need not trust the server.
# usage: task.sh EVIDENCE_DIRECTORY [STEP...]
evidence=$1
shift
name=$AZ_BATCH_JOB_ID.$AZ_BATCH_TASK_ID
place=${BATCHYARD_RANK:--}
case $AZ_BATCH_TASK_ID in preparation | release) place=$AZ_BATCH_NODE_ID ;; esac
# A process id would not do: several hosts have the same ones, and a long run uses each again.
read -r id </proc/sys/kernel/random/uuid
id=$((0x${id%%-*}))
record() { echo "$1 $AZ_BATCH_JOB_ID $AZ_BATCH_TASK_ID $place $id $2" >>"$evidence/records"; }
# Each line of output is numbered, and is written before the record that vouches for it.
lines=0
say() {
    echo "$id $lines $1"
    echo "$id $lines $1" >&2
    lines=$((lines + 1))
}
# Whether the shipped folder is whole, and no other task has written in it.
is_own_copy() {
    [ $# = $(($1 + 1)) ] || return
    shift
    for file; do read -r text <"$file" && [ "$text" = "$file" ] || return; done
    while read -r text; do [ "$text" = "$name" ] || return; done <visitors || return
    echo "$name" >>visitors
}

say start
# Before the record, so that every run which has one is in the trail.
[ "$1" != trail ] || echo $id >>trail
# The agent is the parent of the fork server, which is that of this run's shim.
agent=$PPID
for _ in 1 2; do read -r _ _ _ agent _ 2>/dev/null <"/proc/$agent/stat" || agent=0; done
# An orphan has some other process there. The shell drops the zeros between the arguments.
command=
read -r command 2>/dev/null <"/proc/$agent/cmdline"
case $command in *batchyard.agent/*) ;; *) agent=0 ;; esac
read -r host </proc/sys/kernel/hostname
record start "$agent@$host $AZ_BATCH_NODE_ID ${BATCHYARD_ATTEMPT:-0}"
# Children inherit the lock, so it lasts as long as any process of this run.
exec 8>"$evidence/locks/$name.$place"
flock -n 8
[ $? != 1 ] || record overlap

code=0
for step; do
    value=${step#*=}
    case $step in
    sleep=*) sleep "$value" ;;
    talk=*) for _ in $(seq "$value"); do say more && sleep 0.02; done ;;
    exit=*) code=$value ;;
    fail=*)
        # The first so many runs fail, each with a code of its own. In a gang only one member does.
        [ "${BATCHYARD_RANK:-1}" = 1 ] || continue
        echo >>"$evidence/tries/$name"
        tries=$(wc -l <"$evidence/tries/$name")
        [ "$tries" -gt "$value" ] || code=$((10 + tries))
        ;;
    leave=child) sleep 900 & ;;
    leave=stubborn) (trap '' TERM && exec sleep 900) & ;;
    leave=daemon) setsid sleep 900 & ;;
    hog) exec awk 'BEGIN { s = "x"; for (i = 0; i < 26; i++) s = s s; system("sleep 60") }' ;;
    meet) batchyard barrier all || code=$? ;;
    read=*) [ "$(cat input)" = "$value" ] || code=99 ;;
    write) printf %s $id >output ;;
    return=*) mkdir -p out && printf "%0${value}d" $id >out/result ;;
    shipped=*) is_own_copy "$value" data/* || code=98 ;;
    esac
done
say end
record end "$code"
exit "$code"

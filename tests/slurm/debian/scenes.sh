# Each scene_* is typed at Debian's Slurm and at Batchyard, in an empty folder, and both must print the same.
# Scenes run side by side, so each looks only at its own jobs.

submit() { sbatch --parsable "$@"; }
status() { "$@" 2>/dev/null; echo "status $?"; }
await() {
    local deadline=$((SECONDS + ${patience-60}))
    while ((SECONDS < deadline)); do "$@" && return; sleep 0.25; done
    echo "gave up waiting for: $*"
    exit 1
}
has_left() { [ -z "$(squeue -h -j "$1" 2>/dev/null)" ]; }
# Slurm's accounts lag behind its queue, and at first call a job "allocation".
has_ended() {
    has_left "$1" && rows=$(sacct -nXP -j "$1" -o JobName,State) &&
        [[ $rows && ! $rows =~ allocation|PENDING|RUNNING|REQUEUED ]]
}
# Only Slurm says who cancelled a job.
outcome() { await has_ended "$1" && sacct -XP -j "$1" -o JobID,JobName,State,ExitCode | sed 's/ by 0|/|/'; }
shows() { [ "$(squeue -h -j "$1" -o "$2")" = "$3" ]; }
variables() { for name; do echo "$name=${!name-unset}"; done; }
export -f variables
script() { { echo '#!/bin/bash'; cat; } >job.sh; }
# Slurm's --wait looks ever more rarely.
finish() { id=$(submit "$@") && await has_left "$id"; }
run() { script; finish --output out "$@" job.sh; cat out; }

scene_a_script_gets_its_arguments_and_one_output_file() {
    script <<<'printf "[%s]\n" "$@"; echo to stderr >&2; pwd; cat'
    sbatch --wait job.sh 'a b' '' --mem
    tail -v slurm-*.out
}

scene_the_script_is_captured_at_submission() {
    script <<<'echo first'
    id=$(submit --hold -o out job.sh)
    script <<<'echo second'
    scontrol release "$id"
    outcome "$id"
    cat out
}

scene_the_command_line_beats_variables_which_beat_directives() {
    script <<'END'
#SBATCH -J directive
# A comment and a blank line end nothing.

#SBATCH --output=out --open-mode append  # two on a line
#SBATCH -c1
#SBATCH --cpus-per-task "2"
variables SLURM_JOB_NAME SLURM_CPUS_PER_TASK
#SBATCH -c3
END
    finish job.sh 2>/dev/null
    SBATCH_JOB_NAME=variable finish job.sh 2>/dev/null
    SBATCH_JOB_NAME=variable finish --job=typed job.sh 2>/dev/null
    cat out
}

scene_a_plain_job_has_the_same_variables() {
    run <<'END'
variables SLURM_{JOB_ID,JOBID,JOB_NAME,JOB_USER,JOB_UID,JOB_GID,JOB_PARTITION,SUBMIT_DIR,SUBMIT_HOST,JOB_NODELIST,NODELIST} \
    SLURM_{JOB_NUM_NODES,NNODES,NTASKS,NPROCS,TASKS_PER_NODE,JOB_CPUS_PER_NODE,CPUS_ON_NODE,CPUS_PER_TASK,NODEID,PROCID} \
    SLURM_{LOCALID,GTIDS,ARRAY_JOB_ID,ARRAY_TASK_ID,RESTART_COUNT,MEM_PER_NODE,STEP_ID} SLURMD_NODENAME ENVIRONMENT
[ "$SLURM_TASK_PID" = $$ ] && echo the pid is right
END
}

scene_variables_follow_what_was_asked_for() {
    for options in '-N1 -n2 -c2 --mem=1G' '-N1 --ntasks-per-node=3 --mem-per-cpu=50' -N2 '-N2 -n3' '-N2 --ntasks-per-node=2 -c2'; do
        echo "$options"
        run $options <<'END'
variables SLURM_{NNODES,NTASKS,NPROCS,NTASKS_PER_NODE,TASKS_PER_NODE,JOB_CPUS_PER_NODE,CPUS_ON_NODE,CPUS_PER_TASK,MEM_PER_NODE}
END
    done
}

scene_output_patterns_are_filled_in() {
    mkdir sub
    finish -J name -D sub -o '%x-%j-%u-%n-%t-%%.out' -e '%A-%a-%J-%s.err' --wrap 'pwd; echo wrong >&2'
    finish -a 7 -o 'sub/z-%A_%3a' --wrap 'echo element'
    tail -v sub/*
}

scene_a_file_is_emptied_unless_told_otherwise() {
    echo old >out
    echo given >in
    run --open-mode=append --input=in <<<cat
    run <<<'echo new'
}

scene_export_chooses_the_variables() {
    # Batchyard keeps values out of SLURM_EXPORT_ENV.
    export A=1 B=2
    for choice in ALL NONE A A,C=3 ALL,B=4; do
        run --export=$choice <<<'echo "${A-no} ${B-no} ${C-no} ${SLURM_EXPORT_ENV-no}"' | sed 's/=.*//'
    done
}

scene_an_array_has_an_element_for_each_index() {
    script <<<'variables SLURM_ARRAY_{JOB_ID,TASK_{ID,COUNT,MIN,MAX,STEP}}; echo $SLURM_JOB_ID >>ids; exit $((SLURM_ARRAY_TASK_ID == 3))'
    id=$(submit --hold --array=1-5:2%2 job.sh)
    squeue -h -r -j "$id" -o '%i %F %K %T'
    scontrol release "$id"
    outcome "$id" | sort
    tail -v slurm-*
    sort -u ids | wc -l
}

scene_a_waiting_array_is_one_row() {
    id=$(submit --hold --array=0-3,7%2 --wrap true)
    squeue -h -j "$id" -o '%i %t'
    scancel "${id}_1"
    squeue -h -j "$id" -o '%i %t'
    scancel "$id"
}

scene_an_exit_code_reaches_wait_and_the_accounts() {
    id=$(submit --wait --wrap 'exit 3')
    echo "status $?"
    outcome "$id"
    outcome "$(submit --wrap 'kill -KILL $$')"
}

scene_a_cancelled_job_is_told_so() {
    id=$(submit -o out --wrap 'touch started; exec sleep 200')
    await test -e started
    await shows "$id" %T RUNNING
    squeue -h -j "$id" -o '%i %j %t %T %r %D %C %N'
    scancel "$id"
    outcome "$id" | cut -d'|' -f1-3
    grep -o 'JOB .* CANCELLED AT' out
}

scene_a_job_cancelled_while_it_waits_never_runs() {
    id=$(submit --hold --wrap true)
    scancel "$id"
    outcome "$id"
    ls
}

scene_dependencies_wait_for_the_right_end() {
    first=$(submit --hold --wrap 'exit 1')
    ok=$(submit -d "afterok:$first" --wrap 'touch ok')
    any=$(submit -d "afterany:$first" --wrap 'touch any')
    notok=$(submit -d "afternotok:$first" --wrap 'touch notok')
    await shows "$ok" %r Dependency
    scontrol release "$first"
    outcome "$any"
    outcome "$notok"
    await shows "$ok" '%T %r' 'PENDING DependencyNeverSatisfied'
    scancel "$ok"
    ls | grep -v slurm
}

scene_singletons_run_in_turn() {
    for n in 1 2; do id=$(submit -J single -d singleton --wrap "echo start $n >>log; sleep 1; echo end $n >>log"); done
    outcome "$id"
    cat log
}

scene_a_requeued_job_starts_again_under_its_id() {
    script <<<'variables SLURM_JOB_ID SLURM_RESTART_COUNT >>log; [ "$SLURM_RESTART_COUNT" ] || { scontrol requeue $SLURM_JOB_ID; sleep 200; }'
    id=$(submit job.sh)
    await grep -qs COUNT=1 log
    outcome "$id"
    cat log
}

scene_scancel_signals_the_script_or_its_steps() {
    script <<'END'
trap 'echo script' USR1
srun bash -c 'trap "echo step; exit" USR2; touch started; while sleep 0.1; do :; done 2>/dev/null' &
wait
touch heard
wait
END
    id=$(submit -o out job.sh)
    await test -e started
    scancel --batch --signal USR1 "$id"
    await test -e heard
    scancel "$id" --signal SIGUSR2
    outcome "$id"
    grep -x -e script -e step out
}

scene_srun_lays_out_tasks_over_the_nodes() {
    run -N2 --ntasks-per-node=2 <<'END'
srun -l bash -c 'echo $(variables SLURM_{PROCID,LOCALID,NODEID,NTASKS,NNODES,GTIDS,STEP_ID,STEP_NUM_TASKS,STEP_TASKS_PER_NODE})' | sort
for options in -n3 '-N1 -n1' '-n2' '-m cyclic'; do
    echo "$options"
    srun $options bash -c 'echo $SLURM_STEP_ID $SLURM_PROCID $SLURM_NODEID $SLURM_LOCALID $SLURM_NTASKS' 2>/dev/null | sort
done
END
}

scene_srun_passes_on_input_output_and_exit_codes() {
    run -N2 <<'END'
echo hello | srun -l cat | sort
srun -o 'task-%j.%s-%t' -e 'error-%t' bash -c 'echo out $SLURM_PROCID; echo error >&2'
tail -v task-* error-*
srun -K0 bash -c 'exit $((SLURM_PROCID + 3))' 2>/dev/null; echo "status $?"
srun bash -c 'kill -TERM $$' 2>/dev/null; echo "status $?"
srun no-such-program 2>/dev/null; echo "status $?"
END
}

scene_srun_outside_a_job_is_a_job() {
    srun -Q -N1 -n2 -l bash -c 'echo $SLURM_PROCID of $SLURM_NTASKS in $PWD' | sort
    echo hello | srun -Q cat
    status srun -Q sh -c 'exit 7'
}

scene_squeue_has_the_same_columns() {
    id=$(submit --hold -J a-rather-long-name -t 1-2:03 -c2 --mem=300M --comment note --wrap true)
    await shows "$id" %r JobHeldUser
    squeue -j "$id"
    squeue -j "$id" -l | tail -n +2
    squeue -j "$id" -o '%.10i|%8j|%u|%P|%t|%M|%l|%L|%D|%C|%m|%k|%Z|%R|%4l|%.4L'
    squeue -j "$id" -O JobID,Name:10,State
    squeue --noheader '--format=%i|%T' --states=all --name a-rather-long-name
    scontrol show job "$id" | grep -oE '\b(JobId|JobName|JobState|Reason|Requeue|Restarts|TimeLimit|NumCPUs|WorkDir|StdOut)=\S*'
    scancel "$id"
}

scene_sacct_has_the_same_columns() {
    id=$(submit -J another-long-name -t 5 -c2 --mem=300M --wrap true)
    await has_ended "$id"
    sacct -X -j "$id" -o JobID,JobName,Partition,AllocCPUS,State,ExitCode
    sacct -X -j "$id" -p -o jobidraw,user,nnodes,ncpus,reqmem,timelimit,nodelist
    sacct -X -j "$id" -n -o 'jobname%-20,state%4'
    sacct -X --parsable2 --clusters all --noheader --format=JobIdRaw,State --starttime now-1days --endtime now -j "$id"
}

scene_lists_of_hosts_expand_and_shrink() {
    scontrol show hostnames 'a[1-3,07-08],b,c[1-2]d[3-4]'
    scontrol show hostlist a1,a2,a3,b,c01,c02
}

scene_mistakes_have_the_same_exit_status() {
    echo true >plain
    : >empty
    status sbatch plain
    status sbatch empty
    status sbatch missing
    for option in --no-such-option --time=soon --mem=lots --array=3-1 --partition=none; do
        echo "$option"
        status sbatch "$option" --wrap true
    done
    status squeue -j 999999
    status scontrol show job 999999
    status sacct -n -j 999999
}

# Slurm counts limits in minutes, and looks at them twice a minute.
slow_scene_a_job_is_warned_and_then_times_out() {
    patience=150
    script <<<'trap "echo warned" USR1; sleep 200 & wait; wait'
    id=$(submit -t 1 --signal=B:USR1@10 -o out job.sh)
    outcome "$id" | cut -d'|' -f1-3
    grep -oE 'warned|DUE TO TIME LIMIT' out
}

"""Steps on the script's own node, under the real wrapper and with no server."""

import os
import signal

import pytest

from tests.support.processes import is_alive
from tests.support.waiting import wait_for

pytestmark = pytest.mark.slow

TWO = {"tasks_per_node": (2,), "cpus_per_node": (2,), "ntasks": 2}
GPUS = {"gpus_per_node": (2,), "variables": {"CUDA_VISIBLE_DEVICES": "5,7"}, **TWO}


def output(node, script, **job):
    node.run(script, **(TWO | job))
    return node.read().splitlines()


def test_each_task_knows_its_place_even_if_the_script_has_deleted_slurms_variables(node):
    show = "echo $SLURM_PROCID $SLURM_LOCALID $SLURM_NTASKS $SLURM_STEP_ID $SLURM_STEP_NODELIST $(($SLURM_TASK_PID-$$))"
    script = f"srun sh -c '{show}' | sort; unset SLURM_NTASKS SLURM_JOB_NODELIST; srun -n1 sh -c '{show}'"
    assert output(node, script) == ["0 0 2 0 gpu1 0", "1 1 2 0 gpu1 0", "0 0 1 1 gpu1 0"]


def test_lines_of_different_tasks_do_not_mix_and_can_be_labelled(node):
    task = "printf a; touch $SLURM_PROCID; until [ -e 0 -a -e 1 ]; do sleep .01; done; printf 'b\\nc'"
    (node.work / "task").write_text(task)
    assert output(node, "srun -l sh task | sort") == ["0: ab", "0: c", "1: ab", "1: c"]


def test_every_task_gets_all_of_the_input_and_bytes_pass_unchanged(node):
    data = os.urandom(3_000_000)
    (node.work / "data").write_bytes(data)
    script = "srun -o copy%t cat <data; srun -n1 cat <data >piped; echo x | srun -l -i1 cat; srun -i none cat <data"
    assert output(node, script) == ["1: x"]
    assert all((node.work / name).read_bytes() == data for name in ("copy0", "copy1", "piped"))


def test_input_that_is_never_read_or_never_ends_holds_nothing_up(node):
    script = "yes | srun true; echo $?; mkfifo pipe; srun true <>pipe; echo $?; srun true <&-; echo $?"
    assert output(node, script) == ["0", "0", "0"]


@pytest.mark.parametrize(("append", "kept"), [(False, ""), (True, "old\n")])
def test_files_are_named_for_each_task_and_opened_as_the_jobs_are(node, append, kept):
    (node.work / "12.0-1.out").write_text("old\n")
    output(node, "srun -o %J-%t.out -e err sh -c 'echo $SLURM_PROCID; echo e >&2'", append=append)
    assert (node.read("12.0-0.out"), node.read("12.0-1.out"), node.read("err")) == ("0\n", f"{kept}1\n", "e\ne\n")


def test_output_that_cannot_be_written_fails_the_step(node):
    script = "srun -n1 -o /dev/full echo x; echo $?; srun -n1 echo x >/dev/full; echo $?; srun yes | head -1"
    lines = output(node, script)
    assert sum("could not be written: No space left" in line for line in lines) == 2
    assert [line for line in lines if not line.startswith("srun")] == ["1", "1", "y"]


def test_a_failed_rank_ends_the_others_and_is_named(node):
    task = 'trap "" TERM; [ $SLURM_PROCID = 0 ] && exec sleep 600; echo bad batch >&2; exit 3'
    assert node.run(f"srun sh -c '{task}'", **TWO).returncode == 3
    assert "gpu1: task 1: Exited with exit code 3" in node.read()
    assert "task 1 on gpu1 failed first." in node.read()
    assert node.read().endswith("Its last line: bad batch\n")


def test_with_kill_on_bad_exit_off_the_others_finish_and_the_highest_code_wins(node):
    task = "[ $SLURM_PROCID = 0 ] && exit 3; sleep 1.3; exit 4"
    assert node.run(f"srun -K0 sh -c '{task}'", **TWO).returncode == 4


def test_a_command_is_also_found_in_the_working_directory_and_a_missing_one_is_named(node):
    script = "mkdir in; cp /bin/pwd in/where; srun -n1 -D in where; srun absent; echo $?"
    lines = output(node, script)
    assert lines[:2] == [f"{node.work}/in", "srun: error: absent: No such file or directory"]
    assert lines[-2:] == ["srun: error: gpu1: tasks 0-1: Exited with exit code 2", "2"]


def test_export_chooses_the_variables(node):
    script = "export A=1 B=2; srun -n1 --export=A,C=3 sh -c 'echo $A-$B-$C-$SLURM_JOB_ID'"
    assert output(node, script) == ["1--3-12"]


def test_tasks_divide_the_jobs_threads_and_keep_the_users_own_count(node):
    threads = {"BATCHYARD_THREADS": "2", "OMP_NUM_THREADS": "2", "MKL_NUM_THREADS": "7"}
    show = "sh -c 'echo $OMP_NUM_THREADS $MKL_NUM_THREADS'"
    assert output(node, f"srun {show}; srun -n1 {show}", variables=threads) == ["1 7", "1 7", "2 7"]


def test_tasks_see_all_of_the_jobs_gpus_unless_they_ask_for_their_own(node):
    show = "printenv CUDA_VISIBLE_DEVICES"
    script = f"srun -n1 {show}; srun -l --gpus-per-task=1 {show} | sort; srun -n1 --gres=none {show}"
    assert output(node, script, **GPUS) == ["5,7", "0: 5", "1: 7", ""]


def test_exact_steps_run_side_by_side_on_different_gpus_and_the_next_waits(node):
    (node.work / "hold").write_text("touch $CUDA_VISIBLE_DEVICES; until [ -e go ]; do sleep .01; done")
    hold = "srun -n1 --exact --gpus=1 sh hold &"
    meet = "until [ -e 5 -a -e 7 ]; do sleep .01; done"
    job = node.start(f"{hold} {hold} {meet}; srun -n1 --overlap echo beside; srun -n1 ls go; wait", **GPUS)
    wait_for(lambda: (node.work / "7").exists() and "waiting for cores" in node.read())
    (node.work / "go").touch()
    assert job.wait(60) == 0
    assert node.read().splitlines()[::2] == ["beside", "go"]


def test_a_waiting_step_that_is_exact_already_is_not_told_to_be(node):
    (node.work / "hold").write_text("touch held; until [ -e go ]; do sleep .01; done")
    job = node.start("srun sh hold & until [ -e held ]; do sleep .01; done; srun -n1 --exclusive true; wait", **GPUS)
    wait_for(lambda: (node.work / "held").exists() and "waiting" in node.read())
    (node.work / "go").touch()
    assert (job.wait(60), node.read()) == (0, "srun: waiting for cores or GPUs that other steps hold\n")


def test_a_step_inside_another_does_not_wait_for_it(node):
    assert output(node, "srun -n1 srun echo inner") == ["inner", "inner"]


def listening(node, script="exec srun sh task"):
    handlers = "trap 'echo usr1' USR1; trap 'echo term; ended=1' TERM"
    loop = "until [ $ended ]; do sleep .02 & wait; done; sleep .3"
    (node.work / "task").write_text(f"{handlers}; echo $PPID $$ >new$$; mv new$$ up$SLURM_PROCID; {loop}")
    job = node.start(script, **TWO)
    wait_for(lambda: all((node.work / f"up{rank}").exists() for rank in (0, 1)))
    srun = int(os.readlink(node.task / "batchyard-slurm" / "pid"))
    (supervisor, first), (_, second) = (map(int, node.read(f"up{rank}").split()) for rank in (0, 1))
    return job, srun, supervisor, [first, second]


@pytest.mark.parametrize("is_planned_stop", [False, True])
def test_each_task_gets_each_signal_once(node, is_planned_stop):
    job, srun, supervisor, tasks = listening(node, "exec srun -e none sh task")
    node.send(signal.SIGUSR1, "steps")
    wait_for(lambda: node.read().count("usr1") == 2)
    for pid in [supervisor, srun, *tasks] if is_planned_stop else [srun]:
        os.kill(pid, signal.SIGTERM)
    job.wait(60)
    assert node.read().split() == ["usr1", "usr1", "term", "term"]


def test_tasks_do_not_outlive_a_killed_srun(node):
    _, srun, supervisor, tasks = listening(node)
    os.kill(srun, signal.SIGKILL)
    wait_for(lambda: not any(map(is_alive, [supervisor, *tasks])))


def test_what_a_task_leaves_behind_ends_with_the_step(node):
    (pid,) = output(node, "srun -n1 sh -c 'sleep 600 & echo $!'")
    wait_for(lambda: not is_alive(int(pid)))

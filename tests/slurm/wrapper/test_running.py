"""What a script finds when it runs, and what becomes of its output and its exit."""

import json
import os
import signal
import sys

import pytest

from batchyard.host import installation
from batchyard.slurm.wrapper import ALLOCATION
from tests.support.waiting import wait_for


def test_output_goes_to_the_file_and_to_the_log_and_the_exit_code_is_the_scripts(node):
    result = node.run('echo "$1|$2"; echo oops >&2; cp slurm-12.out copy; exit 3', arguments=[b"a b", b"$HOME"])
    assert (result.returncode, result.stdout, result.stderr) == (3, "a b|$HOME\noops\n", "")
    assert node.read() == node.read("copy") == result.stdout


def test_separate_files_are_separate_streams_of_the_log_and_their_folders_are_made(node):
    (node.work / "in-12").write_text("fed\n")
    result = node.run("cat; echo oops >&2", output="logs/%x-%j.out", error="logs/%u.err", input="in-%j")
    assert (result.stdout, result.stderr) == ("fed\n", "oops\n")
    assert (node.read("logs/fit-12.out"), node.read("logs/ada.err")) == ("fed\n", "oops\n")


@pytest.mark.parametrize(("append", "kept"), [(False, ""), (True, "earlier\n")])
def test_the_open_mode_decides_what_a_file_keeps_and_the_log_has_each_new_line_once(node, append, kept):
    (node.work / "both").write_text("earlier\n")
    result = node.run("echo one; echo two >&2; echo three", output="both", error="./both", append=append)
    assert (result.stdout, result.stderr) == ("one\ntwo\nthree\n", "")
    assert node.read("both") == kept + result.stdout


def test_the_log_follows_a_script_that_still_runs(node):
    process = node.start("echo early; exec sleep 600")
    assert process.stdout.readline() == "early\n"


@pytest.mark.parametrize(
    ("fields", "cause"),
    [({"output": "."}, "cannot write the output file"), ({"input": "absent"}, "cannot read the input file")],
)
def test_a_file_that_cannot_be_opened_fails_the_job_before_its_script(node, fields, cause):
    result = node.run("touch ran", **fields)
    assert result.returncode == 1
    assert f"{cause} {node.work}/" in result.stderr
    assert not (node.work / "ran").exists()


def test_a_missing_interpreter_is_named_in_the_output_file(node):
    assert node.run("", shell="/no/such/shell").returncode == 2
    assert "'/no/such/shell'" in node.read()


def test_a_script_that_a_signal_kills_takes_the_wrapper_with_it(node):
    result = node.run("echo last; kill -PIPE $$")
    assert (result.returncode, result.stdout) == (-signal.SIGPIPE, "last\n")


def test_the_environment_arrives_untouched_and_without_the_script(node):
    (node.work / "json.py").write_text("raise SystemExit(9)")
    given = {"PYTHONPATH": str(node.work), "PYTHONHOME": "/nowhere", "BASH_FUNC_module%%": "() {  :\n}", "B": "\udcff"}
    given["TMPDIR"] = str(node.work)
    found = node.variables(variables=given)
    assert given.items() <= found.items()
    assert not [name for name in found if name == "LC_CTYPE" or "SCRIPT" in name]
    assert not list(node.task.rglob("slurm_script"))


def test_the_variables_describe_the_element_and_its_nodes(node):
    found = node.variables(
        array=((1, 7, 3),),
        tasks_per_node=(2, 2, 1),
        cpus_per_node=(4, 4, 2),
        gpus_per_node=(2, 2, 2),
        ntasks=5,
        cpus_per_task=2,
        variables={
            "AZ_BATCH_TASK_ID": "4",
            "BATCHYARD_HOSTS": "gpu1,gpu2,big",
            "BATCHYARD_REQUEUES": "2",
            "CUDA_VISIBLE_DEVICES": "2,3",
        },
    )
    expected = (
        "JOB_ID=13 ARRAY_JOB_ID=12 ARRAY_TASK_ID=4 ARRAY_TASK_COUNT=3 ARRAY_TASK_MIN=1 ARRAY_TASK_MAX=7 "
        "ARRAY_TASK_STEP=3 JOB_NODELIST=gpu[1-2],big NNODES=3 NTASKS=5 TASKS_PER_NODE=2(x2),1 CPUS_ON_NODE=4 "
        "JOB_CPUS_PER_NODE=4(x2),2 CPUS_PER_TASK=2 JOB_GPUS=2,3 GPUS_ON_NODE=2 RESTART_COUNT=2 JOB_PARTITION=default"
    )
    expected = dict(f"SLURM_{pair}".split("=") for pair in expected.split())
    assert expected.items() <= json.loads(found[ALLOCATION]).items() <= found.items()
    assert os.listdir(node.work) == ["slurm-12_4.out"]


def test_what_was_not_asked_for_has_no_variable(node):
    absent = "NTASKS", "CPUS_PER_TASK", "MEM_PER_NODE", "JOB_GPUS", "ARRAY_TASK_ID", "RESTART_COUNT", "EXPORT_ENV"
    found = node.variables()
    assert (found["SLURM_JOB_ID"], found["TMPDIR"], found["USER"]) == ("12", "/tmp", "ada")
    assert not {f"SLURM_{name}" for name in absent} & found.keys()


def test_the_commands_come_before_any_others_and_ignore_the_scripts_python(node):
    path = f"/gone/batchyard-slurm/bin:{node.environment['PATH']}:/bin"
    result = node.run("PYTHONHOME=/nowhere sinfo -V; echo $PATH", variables={"PATH": path})
    version, found = result.stdout.splitlines()
    assert version.startswith("slurm ")
    assert found == f"{node.task}/batchyard-slurm/bin:{node.environment['PATH']}"


def test_a_python_whose_path_has_a_space_runs_the_wrapper(node, tmp_path, monkeypatch):
    (tmp_path / "my python").symlink_to(os.path.realpath(sys.executable))
    monkeypatch.setattr(sys, "executable", str(tmp_path / "my python"))
    installation.provide_tools(tmp_path / "tools")
    assert node.run("echo ran").stdout == "ran\n"


def test_a_job_that_may_not_be_requeued_does_not_run_again_and_keeps_its_output(node):
    assert node.run("echo first", requeue=False).returncode == 0
    again = node.run("echo second", requeue=False, variables={"BATCHYARD_REQUEUES": "1"})
    assert (again.returncode, node.read()) == (1, "first\n")
    assert "--no-requeue" in again.stderr
    assert node.run("echo third", variables={"BATCHYARD_REQUEUES": "1"}).stdout == node.read() == "third\n"


def test_an_attached_script_has_the_tasks_own_streams_and_process(node):
    process = node.start("echo $$ $SLURM_TASK_PID; echo oops >&2", is_attached=True)
    assert process.communicate() == (f"{process.pid} {process.pid}\n", "oops\n")
    assert not os.listdir(node.work)


def test_the_other_members_of_a_gang_only_hold_their_nodes(node):
    process = node.start("touch ran", variables={"BATCHYARD_RANK": "1"})
    wait_for((node.task / "batchyard-slurm").exists)
    process.terminate()
    assert process.wait() == -signal.SIGTERM
    assert not os.listdir(node.work)


@pytest.mark.parametrize("shell", ["/bin/bash -l", "/bin/bash --login", "/bin/sh -el", "/usr/bin/env -S bash -l"])
def test_a_login_shell_finds_the_commands_though_its_profile_replaces_the_path(node, shell):
    (node.work / ".profile").write_text("PATH=/usr/bin:/bin; GREETING=hello\n")
    body = 'echo "$GREETING|$1|${0##*/}"; srun echo step; exit 3'
    result = node.run(body, shell=shell, arguments=[b"a b"], variables={"HOME": str(node.work)})
    assert (result.returncode, result.stdout.splitlines()[-2:]) == (3, ["hello|a b|slurm_script", "step"])

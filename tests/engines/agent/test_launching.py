"""What a launched process finds, and what its result says."""

import getpass
import os
import resource

import pytest

from batchyard.model.layout import NODE_DIRECTORIES
from batchyard.model.protocol.messages import Boot, PrivateDirectory
from tests.engines.harness import NODE, TASK
from tests.support.waiting import wait_for


def test_a_batch_of_boots_is_answered_in_one_batch(machine):
    machine.send(*(Boot(order=number, node_id=f"node-{number}") for number in range(1, 101)))
    machine.result(100)
    assert [report.order for report in machine.batches[-1]] == list(range(1, 101))
    assert sorted(os.listdir(machine.root)) == sorted(NODE_DIRECTORIES)


def test_arguments_reach_the_program_without_a_shell(machine):
    result = machine.run(["echo", "$HOME", "*", "a  b", ">x", "é"])
    assert (result.exit_code, result.failure, result.stopped) == (0, None, False)
    assert result.start_time <= result.end_time
    assert machine.output() == "$HOME * a  b >x é\n"
    assert sorted(os.listdir(machine.root / TASK)) == ["certs", "stderr.txt", "stdout.txt", "wd"]


def test_the_environment_is_built_afresh_in_layers(machine):
    settings = {"PATH": "/usr/bin", "OWN": "$HOME", "AZ_BATCH_TASK_DIR": "forged", "PREP": "forged"}
    machine.run(["env"], environment=settings, directory_variables={"PREP": "workitems/prep"})
    root, task = machine.root, machine.root / TASK
    assert dict(line.split("=", 1) for line in machine.output().splitlines()) == {
        "PATH": f"/usr/bin:{root}/shared:{task}/wd",
        "HOME": f"{task}/wd",
        "OWN": "$HOME",
        "PREP": f"{root}/workitems/prep",
        "AZ_BATCH_NODE_ROOT_DIR": f"{root}",
        "AZ_BATCH_NODE_SHARED_DIR": f"{root}/shared",
        "AZ_BATCH_NODE_STARTUP_DIR": f"{root}/startup",
        "AZ_BATCH_NODE_MOUNTS_DIR": f"{root}/fsmounts",
        "AZ_BATCH_TASK_DIR": f"{task}",
        "AZ_BATCH_TASK_WORKING_DIR": f"{task}/wd",
        "AZ_BATCH_CERTIFICATES_DIR": f"{task}/certs",
        "AZ_BATCH_TASK_USER": getpass.getuser(),
        "AZ_BATCH_TASK_RESERVED_EPHEMERAL_DISK_SPACE_BYTES": "0",
    }


def test_a_task_starts_in_wd_with_empty_input_and_no_other_descriptors(machine):
    machine.run("pwd; cat; exec ls /proc/self/fd")
    # Descriptor 3 is the directory that ls itself is reading.
    assert machine.output().split() == [str(machine.wd), "0", "1", "2", "3"]


def test_signals_that_the_server_ignored_are_back_to_default(unstarted, interpreter):
    interpreter('trap "" HUP INT QUIT TERM USR1; exec "$PYTHON" "$@"')
    unstarted.start()
    unstarted.run(["grep", "-E", "^Sig(Ign|Blk)", "/proc/self/status"])
    standard_signals = 2**31 - 1
    assert [int(mask, 16) & standard_signals for mask in unstarted.output().split()[1::2]] == [0, 0]


def test_a_bare_name_is_found_on_the_tasks_own_path(machine):
    machine.boot()
    machine.run("cp /bin/echo $AZ_BATCH_NODE_SHARED_DIR/staged")
    assert machine.run(["staged", "hello"]).exit_code == 0
    assert machine.output() == "hello\n"


@pytest.mark.parametrize(
    ("script", "exit_code", "signal"),
    [("exit 3", 3, ""), ("exit 137", 137, ""), ("kill -9 $$", 137, "SIGKILL"), ("kill -TERM 0", 143, "SIGTERM")],
)
def test_a_failed_command_reports_its_code_and_last_words(machine, script, exit_code, signal):
    result = machine.run(f"echo oops >&2; {script}")
    assert (result.exit_code, result.signal, result.stopped, result.stderr_tail) == (exit_code, signal, False, "oops\n")


def test_the_stderr_tail_is_short_valid_text(machine):
    tail = machine.run(r"yes € | head -n 5000 | tr -d '\n' >&2; printf '\377end' >&2; exit 1").stderr_tail
    assert tail == "€" * 681 + "\ufffdend"


@pytest.mark.parametrize(
    ("arguments", "environment", "code", "cause"),
    [
        (["no-such-program"], {}, "CommandProgramNotFound", "'no-such-program' is not on the task's PATH"),
        (["./missing"], {}, "CommandProgramNotFound", "'./missing' does not exist"),
        (["./plain"], {}, "CommandLaunchFailed", "Permission denied (it is not executable; see chmod +x)"),
        (["cat a/b"], {}, "CommandProgramNotFound", "put sh -c before the quoted command"),
        (["SEED=1", "true"], {}, "CommandProgramNotFound", "put env before it"),
        (["./headless"], {}, "CommandLaunchFailed", "#! line"),
        (["./orphan"], {}, "CommandLaunchFailed", "interpreter does not exist"),
        (["orphan"], {}, "CommandLaunchFailed", "interpreter does not exist"),
        ([], {}, "CommandLaunchFailed", "names no program"),
        (["true", "a\0b"], {}, "CommandLaunchFailed", "null byte"),
        (["true"], {"A=B": "c"}, "CommandLaunchFailed", "environment variable name"),
        (["true"], {"A": "x" * 3_000_000}, "CommandLaunchFailed", "too long"),
    ],
)
def test_a_command_that_cannot_start_names_the_cause(machine, arguments, environment, code, cause):
    machine.run("touch plain; echo true >headless; echo '#!/no/such' >orphan; chmod +x headless orphan")
    result = machine.run(arguments, environment=environment, retry=True)
    assert (result.exit_code, result.failure.code, result.failure.category) == (None, code, "usererror")
    assert cause in result.failure.message


@pytest.mark.parametrize(("program", "cause"), [("absent", "is not on the task's PATH"), ("dos", "ends in CRLF")])
def test_a_program_that_cannot_start_does_not_give_the_submitter_s_path_away(machine, tmp_path, program, cause):
    (folder := tmp_path / "hush").mkdir()
    (folder / "dos").write_bytes(b"#!/bin/sh\r\ntrue\r\n")
    (folder / "dos").chmod(0o755)
    message = machine.run([program], inherited={"PATH": str(folder)}).failure.message
    assert (cause in message, "hush" in message) == (True, False)


def test_a_script_that_is_named_without_its_folder_is_pointed_to(machine, tmp_path):
    (tmp_path / "fit.sh").touch(0o755)
    failure = machine.run(["fit.sh"], cwd=str(tmp_path), inherited={"PATH": "/bin"}).failure
    assert (failure.code, "write './fit.sh'" in failure.message) == ("CommandProgramNotFound", True)


def test_a_folder_that_is_gone_is_not_mistaken_for_a_missing_program(machine, tmp_path):
    failure = machine.run(["true"], cwd=str(tmp_path / "gone")).failure
    assert (failure.code, (tmp_path / "gone").exists()) == ("WorkingDirectoryNotFound", False)


def test_the_task_s_wd_is_a_relative_link_to_its_private_directory(machine):
    machine.run("touch mine", private=PrivateDirectory(job=1, job_id="j", task=2, task_id="t"))
    assert (os.listdir(machine.wd), machine.wd.readlink().is_absolute()) == (["mine"], False)


@pytest.mark.parametrize("directory", ["../escape", "workitems/" + "x" * 300])
def test_a_directory_that_cannot_be_made_is_a_server_error(machine, directory):
    result = machine.run(["true"], directory=directory)
    assert (result.exit_code, result.failure.code) == (None, "ResourceDirectoryCreateFailed")
    assert result.failure.category == "servererror"
    assert set(os.listdir(machine.directory / "nodes")) <= {NODE}


def test_only_a_retry_finds_the_last_tries_files(machine):
    machine.run("touch kept; echo first")
    machine.run(["ls"], retry=True)
    assert machine.output() == "kept\n"
    machine.run(["ls"])
    assert machine.output() == ""


@pytest.mark.parametrize("retry", [True, False])
@pytest.mark.parametrize(
    "damage",
    [
        "rm -r $AZ_BATCH_NODE_ROOT_DIR",
        "chmod 0 $PWD $AZ_BATCH_TASK_DIR $AZ_BATCH_NODE_ROOT_DIR/workitems/job/job-1 $AZ_BATCH_NODE_ROOT_DIR",
        "chmod 500 ../..",
        "cd ..; rm std*; mkfifo stdout.txt stderr.txt",
        "cd ..; rm -r *; mkdir stdout.txt; ln -s $OUTSIDE/precious stderr.txt; ln -s $OUTSIDE wd",
        "cd ../../..; rm -r job-1; ln -s $OUTSIDE job-1",
    ],
)
def test_a_launch_mends_what_the_last_one_did_to_its_directory(unprivileged_machine, tmp_path, damage, retry):
    machine, outside = unprivileged_machine, tmp_path / "outside"
    outside.mkdir()
    (outside / "precious").write_text("intact")
    damaged = machine.run(f"echo bye >&2; {damage} && exit 7", environment={"OUTSIDE": str(outside)})
    assert (damaged.exit_code, damaged.stderr_tail) == (7, "bye\n")

    assert machine.run("touch new && pwd -P && echo noise >&2", retry=retry).exit_code == 0
    assert machine.output() == f"{machine.wd}\n"
    assert {path.name: path.read_text() for path in outside.iterdir()} == {"precious": "intact"}
    wait_for(machine.trash_is_empty)


def test_more_tasks_run_at_once_than_the_inherited_descriptor_limit_allows(unstarted, interpreter):
    assert resource.getrlimit(resource.RLIMIT_NOFILE)[1] > 256
    interpreter('ulimit -Sn 64; exec "$PYTHON" "$@"')
    unstarted.start()
    orders = [unstarted.launch(["sleep", "600"], directory=f"workitems/{number}") for number in range(60)]
    unstarted.carry_out(unstarted.clear_order("workitems", remove=False))
    assert {unstarted.result(order).exit_code for order in orders} == {143}


def test_launches_leave_no_descriptor_open_in_the_agent(either_machine):
    machine = either_machine

    def open_after_a_round():
        for command in (["true"], ["missing"], "sleep 600 & exit 1"):
            machine.run(command, directory=f"workitems/{machine.next_order()}")
        machine.boot()
        return len(os.listdir(f"/proc/{machine.agent_pid()}/fd"))

    assert open_after_a_round() == open_after_a_round()


@pytest.mark.parametrize(
    ("script", "tail"), [("echo out; exit 1", "out\n"), ("echo out; echo err >&2; exit 1", "err\n")]
)
def test_a_member_that_writes_no_stderr_has_its_stdout_quoted(machine, script, tail):
    assert machine.run(script, quotes_stdout=True).stderr_tail == tail

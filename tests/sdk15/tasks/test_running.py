from pathlib import Path

import pytest
from azure.batch import models

from tests.sdk15.builders import preparation, refused, release, retries, start_task, task, variables
from tests.support.processes import is_alive


def command(line, **settings):
    return models.BatchTaskCreateOptions(id="command", command_line=line, **settings)


def parse_environment(output):
    return dict(line.split("=", 1) for line in output.splitlines())


def test_a_command_line_is_split_into_words_with_no_shell(scene):
    job = scene.job()

    job.run(command("""printf [%s] $HOME * > out && 'a  b' "c 'd'" #e"""))

    assert job.file("command") == "[$HOME][*][>][out][&&][a  b][c 'd'][#e]"


def test_a_command_line_with_unbalanced_quotes_is_refused(scene):
    with refused(400, "InvalidPropertyValue") as caught:
        scene.job(scene.pool(nodes=0)).add(command("echo 'unfinished"))

    assert "commandLine" in caught.value.message


@pytest.mark.parametrize(
    ("line", "code"), [("no-such-program", "CommandProgramNotFound"), ("/etc/passwd", "CommandLaunchFailed")]
)
def test_a_program_that_cannot_start_fails_with_no_exit_code_and_no_retry(scene, line, code):
    info = scene.job().run(command(line, constraints=retries(3)))

    assert (info.result, info.failure_info.code, info.exit_code, info.retry_count) == ("failure", code, None, 0)


def test_a_task_starts_in_its_working_directory_with_empty_input(scene):
    job = scene.job()

    job.run(
        task("where", 'cat; test "$(pwd -P)" = "$(cd $AZ_BATCH_TASK_WORKING_DIR; pwd -P)" && echo out; echo err >&2')
    )

    assert (job.file("where"), job.file("where", "stderr.txt")) == ("out\n", "err\n")


def test_a_task_gets_batchs_variables(server, scene):
    pool = scene.pool()
    job = scene.job(pool, job_preparation_task=preparation())

    job.run(command("env"))

    found = parse_environment(job.file("command"))
    root = Path(found["AZ_BATCH_NODE_ROOT_DIR"])
    own, prepared = root / job.directory("command"), root / job.directory("jobpreparation")
    directories = {
        "NODE_SHARED_DIR": root / "shared",
        "NODE_STARTUP_DIR": root / "startup",
        "NODE_MOUNTS_DIR": root / "fsmounts",
        "TASK_DIR": own,
        "TASK_WORKING_DIR": own / "wd",
        "CERTIFICATES_DIR": own / "certs",
        "JOB_PREP_DIR": prepared,
        "JOB_PREP_WORKING_DIR": prepared / "wd",
    }
    names = {
        "ACCOUNT_NAME": server.account,
        "ACCOUNT_URL": server.endpoint.rstrip("/") + "/",
        "POOL_ID": pool.id,
        "NODE_ID": pool.node().id,
        "NODE_IS_DEDICATED": "true",
        "JOB_ID": job.id,
        "TASK_ID": "command",
        "TASK_USER_IDENTITY": "PoolNonAdmin",
    }
    assert {name: Path(found[f"AZ_BATCH_{name}"]) for name in directories} == directories
    assert all(directory.is_absolute() and directory.is_dir() for directory in directories.values())
    assert {name: found[f"AZ_BATCH_{name}"] for name in names} == names
    assert found["HOME"] == str(own / "wd")
    assert {"AZ_BATCH_TASK_USER", "AZ_BATCH_TASK_RESERVED_EPHEMERAL_DISK_SPACE_BYTES"} <= found.keys()


def test_start_preparation_and_release_tasks_get_the_variables_that_apply_to_them(scene):
    pool = scene.pool(start_task=start_task("env"))
    job = scene.job(
        pool,
        job_preparation_task=preparation("env"),
        job_release_task=release("env"),
        common_environment_settings=variables(COMMON="shared"),
    )
    job.run(task("any"))
    job.terminate().result()

    start, before, behind = (
        parse_environment(pool.file(f"{directory}/stdout.txt"))
        for directory in ("startup", job.directory("jobpreparation"), job.directory("jobrelease"))
    )

    assert start["AZ_BATCH_TASK_DIR"] == start["AZ_BATCH_NODE_STARTUP_DIR"]
    assert not {"AZ_BATCH_JOB_ID", "AZ_BATCH_TASK_ID", "COMMON"} & start.keys()
    assert (before["AZ_BATCH_TASK_ID"], before["COMMON"]) == ("jobpreparation", "shared")
    assert "AZ_BATCH_JOB_PREP_DIR" not in before
    assert (behind["AZ_BATCH_JOB_PREP_DIR"], behind["COMMON"]) == (before["AZ_BATCH_TASK_DIR"], "shared")


def test_a_tasks_settings_override_its_jobs_and_are_not_expanded(scene):
    job = scene.job(common_environment_settings=variables(KEPT="job", REPLACED="job"))

    job.run(command("printenv KEPT REPLACED", environment_settings=variables(REPLACED="$HOME é")))

    assert job.file("command") == "job\n$HOME é\n"


def test_a_tasks_environment_holds_neither_the_key_nor_the_servers_own_variables(server, scene):
    job = scene.job()

    job.run(command("env"))

    output = job.file("command")
    assert server.key not in output
    assert "PATH" in parse_environment(output)
    # The server inherits pytest's variables.
    assert "PYTEST_VERSION" not in parse_environment(output)


def test_a_program_in_the_nodes_shared_directory_is_on_the_path(scene):
    install = "cd $AZ_BATCH_NODE_SHARED_DIR; printf '#!/bin/sh\\necho found' > our-tool; chmod +x our-tool"
    job = scene.job(scene.pool(start_task=start_task(install)))

    job.run(command("our-tool"))

    assert job.file("command") == "found\n"


def test_terminating_a_task_ends_its_children_and_orphans(batch, scene, gate, journal):
    job = scene.job()
    child = f"sleep 600 & {journal.note('$!')}"
    job.add(task("family", f"{child}; ({child}); {gate.hold}"))
    family = gate.reached() + [int(pid) for pid in journal.lines]
    assert [is_alive(pid) for pid in family] == [True] * 3

    batch.terminate_task(job.id, "family")

    job.finished("family")
    assert [is_alive(pid) for pid in family] == [False] * 3


def test_what_a_task_leaves_running_ends_with_it(scene, journal):
    info = scene.job().run(task("careless", f"sleep 600 & {journal.note('$!')}"))

    assert (info.result, is_alive(int(journal.lines[0]))) == ("success", False)


def test_a_terminated_task_may_clean_up_and_still_counts_as_failed(batch, scene, gate):
    job = scene.job()
    job.add(task("tidy", gate.hold_until_terminated("echo saved; exit 0")))
    gate.reached()

    batch.terminate_task(job.id, "tidy")

    assert (job.finished("tidy").failure_info.code, job.file("tidy")) == ("TaskEnded", "saved\n")


def test_a_task_that_ignores_sigterm_is_killed(batch, scene, gate):
    job = scene.job()
    job.add(task("deaf", f"trap '' TERM; {gate.hold}"))
    (pid,) = gate.reached()

    batch.terminate_task(job.id, "deaf")

    assert (job.finished("deaf").exit_code, is_alive(pid)) == (137, False)

"""Coming back to a job of `run`: attach, retry, jobs that wait for it, and deleting it."""

import json
import shutil
import signal

import pytest

from batchyard.cli.files.shipping import Shipment
from batchyard.cli.status.origin import Origin
from tests.support.waiting import wait_for


@pytest.fixture
def job(unique_id):
    return unique_id()


def counts(api, job):
    return api.get(f"/jobs/{job}/taskcounts")["taskCounts"]


def retried(cli, job, *flags):
    """Retries the job, and follows it to its end."""
    started = cli("retry", job, *flags)
    assert started.stdout.startswith(b"Retrying "), started
    return cli("attach", job)


@pytest.mark.slow
def test_the_daily_loop(alone, tmp_path, latch, hang_ups):
    script = tmp_path / "fit.sh"
    script.write_text(f'{latch.script}; echo "$1" >> ran; [ "$1" != 3 ] || {{ echo diverged >&2; exit 1; }}')
    process = alone.start("run", "--name", "fit", "--array", "1-5", "--", "sh", "fit.sh", "{i}")
    assert any(line.startswith(b"Job fit: ") for line in process.stderr)
    process.send_signal(signal.SIGHUP)
    assert alone.finish(process).returncode == 129
    latch.open()

    back = alone("attach", "fit")
    assert (back.returncode, "4 of 5 tasks succeeded, 1 failed" in back.stderr) == (1, True)
    script.write_text('echo "$1" >> ran')
    assert retried(alone, "fit").returncode == 0
    assert sorted((tmp_path / "ran").read_text().split()) == ["1", "2", "3", "3", "4", "5"]
    assert "diverged" in alone("logs", "fit", "task-3", "--try", "1").stderr


@pytest.mark.slow
def test_a_retry_ships_the_mended_script_unless_told_to_use_the_same_files(cli, job, tmp_path):
    (project := tmp_path / "project").mkdir()
    (project / "fit.sh").write_text("exit 3")
    assert cli("run", "--name", job, "--files", "project", "--", "sh", "fit.sh").returncode == 3
    (project / "fit.sh").write_text("echo mended")
    assert retried(cli, job, "--same-files").returncode == 3
    result = retried(cli, job)
    assert (result.returncode, result.stdout) == (0, b"mended\n")


@pytest.mark.slow
def test_a_retry_whose_folder_is_gone_needs_to_be_told_what_to_ship(cli, job, tmp_path):
    (project := tmp_path / "project").mkdir()
    (project / "fit.sh").write_text("exit 3")
    cli("run", "--name", job, "--files", "project", "--", "sh", "fit.sh")
    shutil.move(project, tmp_path / "moved")
    refused = cli("retry", job)
    assert (refused.returncode, "--same-files" in refused.stderr) == (1, True)
    (tmp_path / "moved" / "fit.sh").write_text("true")
    assert retried(cli, job, "--files", "moved").returncode == 0


@pytest.mark.slow
def test_a_retry_goes_on_from_the_checkpoint_and_a_fresh_one_does_not(cli, job):
    script = "echo x >> ckpt; exit $(wc -l < ckpt)"
    assert cli("run", "--name", job, "--no-files", "--", "sh", "-c", script).returncode == 1
    assert retried(cli, job).returncode == 2
    assert retried(cli, job, "--fresh").returncode == 1


@pytest.mark.slow
def test_a_retry_that_is_cancelled_adds_to_the_checkpoint_of_a_try_that_was_stopped(cli, job, tmp_path):
    script = "echo step >> ckpt; wc -l < ckpt; exec sleep 600"
    first = cli.start("run", "--name", job, "--output", "ckpt", "--", "sh", "-c", script)
    assert first.stdout.readline() == b"1\n"
    cli("cancel", job)
    cli.finish(first)
    cli("retry", job)
    second = cli.start("attach", job)
    assert [second.stdout.readline() for _ in range(2)] == [b"1\n", b"2\n"]
    cli("cancel", job)
    cli.finish(second)
    assert (tmp_path / "outputs" / job / "1" / "ckpt").read_text() == "step\nstep\n"


@pytest.mark.slow
def test_a_task_that_saves_when_its_node_is_drained_or_its_server_stops_resumes(alone, own_server):
    alone.environment["BATCHYARD_DATA"] = str(own_server.data)
    script = "trap 'echo x >> ckpt; exit 1' TERM; touch ckpt; wc -l < ckpt; while :; do sleep .05; done"
    process = alone.start("run", "--no-files", "--", "sh", "-c", f'echo "$AZ_BATCH_NODE_ID" >&2; {script}')
    assert process.stdout.readline() == b"0\n"
    node = next(line for line in process.stderr if b" " not in line).decode().strip()
    assert alone("drain", "default", node, "--running", "requeue").returncode == 0
    assert alone("drain", "default", node, "--undo").returncode == 0
    assert process.stdout.readline() == b"1\n"
    own_server.stop()
    own_server.start()
    assert process.stdout.readline() == b"2\n"
    process.terminate()
    assert alone.finish(process).returncode == 143


@pytest.mark.slow
def test_a_job_s_folder_is_kept_however_many_are_shipped_after_it(cli, api, job, tmp_path):
    (project := tmp_path / "project").mkdir()
    (project / "fit.sh").write_text(f"test -e {tmp_path}/mended && echo submitted")
    cli("run", "--name", job, "--files", "project", "--", "sh", "fit.sh")
    for number in range(11):
        (project / "fit.sh").write_text(f"echo {number}")
        Shipment(project).send(api)
    (tmp_path / "mended").touch()
    assert retried(cli, job, "--same-files", "--fresh").stdout == b"submitted\n"


@pytest.mark.slow
def test_a_retry_uses_the_stored_environment(cli, job, tmp_path):
    cli.environment["WORD"] = "first"
    cli("run", "--name", job, "--", "sh", "-c", 'test -e mended && echo "$WORD"')
    cli.environment["WORD"] = "second"
    (tmp_path / "mended").touch()
    assert retried(cli, job).stdout == b"first\n"


def test_in_place_the_flags_about_files_are_refused(cli, quick, job):
    cli("run", "--name", job, "--", "false")
    for flag in ("--same-files", "--fresh"):
        result = quick("retry", job, flag)
        assert (result.returncode, f"{flag} is for private directories" in result.stderr) == (2, True)


@pytest.mark.slow
def test_after_ctrl_c_a_retry_runs_the_rest(cli, job, tmp_path, latch):
    script = f"[ {{i}} -le 4 ] || {{ echo held; {latch.script}; }}; echo {{i}} >> done"
    process = cli.start("run", "--name", job, "--array", "1-12%1", "--", "sh", "-c", script)
    assert process.stdout.readline().endswith(b"held\n")
    process.send_signal(signal.SIGINT)
    result = cli.finish(process)
    assert (result.returncode, f"batchyard retry {job}" in result.stderr) == (130, True)
    latch.open()
    assert cli("retry", job).stdout.startswith(b"Retrying 8 tasks ")
    assert cli("attach", job).returncode == 0
    assert sorted(map(int, (tmp_path / "done").read_text().split())) == list(range(1, 13))


@pytest.mark.slow
def test_a_retry_of_one_task_of_a_cancelled_job_starts_no_other(cli, api, job, latch):
    cli("run", "-d", "--name", job, "--array", "1-9%1", "--", "sh", "-c", latch.script)
    wait_for(lambda: counts(api, job)["running"])
    cli("cancel", job)
    assert cli("retry", job, "task-5").returncode == 0
    latch.open()
    result = cli("attach", job)
    assert (result.returncode, "1 of 9 tasks succeeded, 1 cancelled, 7 did not run" in result.stderr) == (1, True)


@pytest.mark.slow
def test_a_job_whose_submission_was_cut_short_is_neither_retried_nor_called_a_success(cli, quick, yard):
    origin = Origin(name="cut", task_count=3, user="someone@else", folder="/")
    job = yard.job(("a", "true"), metadata=[origin.metadata])
    yard.await_counts(job, succeeded=1)
    yard.end(job)
    refused = quick("retry", job)
    assert (refused.returncode, "2 of its 3 tasks never reached the server" in refused.stderr) == (1, True)
    assert "before 2 tasks had been submitted" in quick("why", job).stdout
    assert [cli(command, job).returncode for command in ("wait", "attach")] == [1, 1]


def test_the_folder_that_someone_else_s_job_names_is_not_shipped(quick, yard, tmp_path):
    origin = Origin(name="theirs", task_count=1, user="someone@else", folder=str(tmp_path), files=str(tmp_path))
    job = yard.job(("a", "false"), metadata=[origin.metadata])
    yard.await_counts(job, failed=1)
    refused = quick("retry", job)
    assert (refused.returncode, "is that of someone@else" in refused.stderr) == (1, True)


@pytest.mark.slow
def test_attach_fetches_the_outputs_to_where_run_would_and_only_then_is_the_job_deleted(cli, job, tmp_path):
    cli("run", "-d", "--name", job, "--output", "r", "--output-dir", "results", "--", "sh", "-c", "echo hi | tee r")
    assert cli("wait", job).returncode == 0
    refused = cli("delete", "job", job)
    assert (refused.returncode, f"`batchyard outputs {job}`, or add --force" in refused.stderr) == (1, True)

    cli.directory = cli.temporary
    result = cli("attach", job)
    assert (result.returncode, result.stdout) == (0, b"hi\n")
    assert (tmp_path / "results" / job / "1" / "r").read_text() == "hi\n"
    assert cli("delete", "job", job).returncode == 0


@pytest.mark.slow
def test_force_deletes_a_job_whose_outputs_were_never_fetched(cli, api, job):
    cli("run", "-d", "--name", job, "--output", "r", "--", "touch", "r")
    cli("wait", job)
    assert cli("delete", "job", job, "--force").returncode == 0
    wait_for(lambda: job not in {each["id"] for each in api.items("/jobs")})


@pytest.mark.slow
def test_ctrl_c_under_attach_leaves_the_job_running(cli, api, job, latch):
    cli("run", "-d", "--name", job, "--", "sh", "-c", f"echo up; {latch.script}")
    process = cli.start("attach", job)
    assert process.stdout.readline() == b"up\n"
    process.send_signal(signal.SIGINT)
    assert cli.finish(process).returncode == 130
    latch.open()
    assert cli("wait", job).returncode == 0


def test_attach_ends_with_the_last_task_of_a_job_that_stays_active(cli, yard):
    job = yard.job(("a", "echo hi"))
    result = cli("attach", job)
    assert (result.returncode, result.stdout) == (0, b"[a] hi\n")
    assert yard.client.get(f"/jobs/{job}")["state"] == "active"


@pytest.mark.slow
def test_a_job_waits_for_another_and_goes_on_once_that_is_retried_and_succeeds(cli, unique_id, tmp_path):
    first, second = unique_id(), unique_id()
    cli("run", "--name", first, "--", "test", "-e", "mended")
    assert cli("run", "--after-any", first, "--", "echo", "anyway").stdout == b"anyway\n"
    attended = cli("run", "--after", first, "--", "echo", "never")
    assert (attended.returncode, attended.stdout, "[PredecessorFailed]" in attended.stderr) == (1, b"", True)

    cli("run", "-d", "--name", second, "--after", first, "--", "echo", "at last")
    stuck = cli("attach", second)
    assert (stuck.returncode, "[PredecessorFailed]" in stuck.stderr) == (1, True)
    (tmp_path / "mended").touch()
    cli("retry", first)
    result = cli("attach", second)
    assert (result.returncode, result.stdout) == (0, b"at last\n")


@pytest.mark.slow
def test_after_refuses_a_name_that_is_unknown_or_was_given_again(cli, job):
    assert cli("run", "--after", job, "--", "true").returncode == 2
    cli("run", "-d", "--name", job, "--", "true")
    # This one only looks like a second job of that name.
    cli("run", "-d", "--name", f"{job}-7", "--", "true")
    assert cli("run", "--after", job, "--", "true").returncode == 0
    cli("run", "-d", "--name", job, "--", "true")
    refused = cli("run", "--after", job.upper(), "--", "true")
    assert refused.returncode == 2
    assert f"is ambiguous: `run` has since given that name to {job}-2." in refused.stderr
    assert cli("run", "--after", f"{job}-2", "--", "true").returncode == 0


@pytest.mark.slow
def test_a_file_that_was_withheld_is_named_and_a_retry_can_ship_it(cli, job, tmp_path):
    (tmp_path / ".gitignore").write_text("data/\n")
    (tmp_path / "data").mkdir()
    (tmp_path / "data" / "my rows.csv").write_text("rows\n")
    (tmp_path / "fit.sh").write_text("cat 'data/my rows.csv'")
    result = cli("run", "--name", job, "--files", ".", "--", "sh", "fit.sh")
    for report in (result.stderr, cli("why", job).stdout.decode(), cli("why", job, "1").stdout.decode()):
        assert "data/my rows.csv was not shipped" in report
        assert f"`batchyard retry {job} --ship 'data/my rows.csv'`" in report
    assert retried(cli, job, "--ship", "data/my rows.csv").stdout == b"rows\n"


def test_a_withheld_file_is_not_blamed_for_another_failure(cli, tmp_path):
    (tmp_path / ".gitignore").write_text("data/\n")
    (tmp_path / "data").mkdir()
    result = cli("run", "--files", ".", "--", "sh", "-c", "echo bad data >&2; cat data/absent")
    assert (result.returncode, "was not shipped" in result.stderr) == (1, False)


@pytest.mark.slow
def test_why_lists_a_task_s_tries(cli, job):
    script = "[ -e tried ] && kill -SEGV $$; touch tried; exit 3"
    result = cli("run", "--name", job, "--no-files", "--retries", "1", "--", "sh", "-c", script)
    assert "The task failed: killed by SIGSEGV" in result.stderr
    first, second = cli("why", job, "task").stdout.decode().partition("Tries:\n")[2].splitlines()[:2]
    assert (first.split(":")[0], first.split(": ")[-1]) == ("  1", "exit code 3")
    assert (second.split(":")[0], second.split(": ")[-1]) == ("  2", "killed by SIGSEGV")
    assert [each["number"] for each in json.loads(cli("why", job, "task", "--json").stdout)["tries"]] == [1, 2]


@pytest.mark.slow
def test_a_missing_interpreter_is_named_in_the_summary_and_by_why(cli, job, tmp_path):
    (script := tmp_path / "fit").write_text("#!/no/such/python\n")
    script.chmod(0o755)
    result = cli("run", "--name", job, "--", "./fit")
    assert result.returncode in (126, 127)
    for report in (result.stderr, cli("why", job).stdout.decode()):
        assert "/no/such/python" in report


def test_a_time_limit_uses_a_retry(cli, api, job):
    assert cli("run", "--name", job, "--timeout", "1s", "--retries", "1", "--", "sleep", "600").returncode != 0
    tries = api.get(f"/batchyard/v1/jobs/{job}/tasks/task/tries")["value"]
    assert [each["result"] for each in tries] == ["timedOut", "timedOut"]


@pytest.mark.slow
def test_a_retry_after_a_stop_says_that_the_job_goes_on_and_with_which_files(alone, tmp_path):
    (tmp_path / "code").mkdir()
    (tmp_path / "code/fit.sh").write_text("exec sleep 600")
    alone("run", "-d", "--name", "fit", "--files", "code", "--", "sh", "fit.sh")
    assert alone("stop").returncode == 0
    said = alone("retry", "fit").stdout.decode()
    assert said.startswith("Job fit goes on. Tasks: 1 ")
    assert "keeps the files that were last shipped" in said

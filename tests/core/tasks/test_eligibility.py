"""Which machines run a job in place, and which get its submitter's environment."""

import re
from contextlib import closing

import pytest
from msgspec.structs import replace

from batchyard.core.jobs import job_retry
from batchyard.core.tasks import eligibility
from batchyard.host.folders import checking
from batchyard.model.records import FOLDER_LOST, Failure
from batchyard.model.replies.explanations import Outlook
from batchyard.model.specs.fields import EnvironmentSetting
from batchyard.model.specs.jobs import JobRetry
from batchyard.model.specs.runs import DEFAULT_POOL, HostCheck, JobSecrets, RunSettings
from batchyard.model.times import SECOND
from tests.core.cluster import Cluster
from tests.core.runs import cancel, change_machine, submit
from tests.core.told import told
from tests.core.yard import gang_of
from tests.simulator.agent import SUBMITTER

PASSED = HostCheck(host_id="new", inode="7")
FAILED = HostCheck(host_id="new", problem="another folder has that path")


def note(yard, check):
    yard.do(eligibility.note_checks, [yard.job.key], SUBMITTER, [check])


def test_a_new_machine_runs_a_job_in_place_only_once_it_has_passed(yard):
    change_machine(yard, host_id="new")
    submit(yard, "job", "task")
    assert (yard.busy, yard.why("task").outlook) == (set(), Outlook.NOT_YET)
    note(yard, FAILED)
    yard.restart()
    assert FAILED.problem in told(yard, "NotSubmittersMachine", Outlook.NEVER).message
    note(yard, PASSED)
    assert yard.process("task").launch.cwd == "/project"


def test_a_job_is_not_stuck_while_a_machine_that_had_its_folder_lacks_it(yard):
    change_machine(yard, host_id="new")
    submit(yard, "job", "task")
    note(yard, HostCheck(host_id="new", inode="7", problem="the folder does not answer"))
    why = yard.why("task")
    assert (yard.busy, why.outlook, "does not answer" in why.message) == (set(), Outlook.NOT_YET, True)


@pytest.mark.parametrize("proof", ["", "/marker"])
def test_a_job_whose_folder_was_made_again_is_stuck_until_it_is_cancelled_and_retried(yard, tmp_path, proof):
    (folder := tmp_path / "folder").mkdir()
    described = checking.describe(folder)
    folder.rename(tmp_path / "old")
    folder.mkdir()
    change_machine(yard, host_id="new")
    submit(yard, "job", "task")
    problem = checking.look(described, proof, described.inode).problem
    note(yard, HostCheck(host_id="new", inode=described.inode, problem=problem))
    why = told(yard, "FolderReplaced", Outlook.NEVER)
    assert "deleted and made again" in why.message
    assert re.search("cancel job.*retry job", why.remedy)
    cancel(yard, "job")
    yard.do(job_retry.retry_all, "job", JobRetry(submitter=replace(SUBMITTER, hosts=(PASSED,))), "")
    assert yard.process("task").launch.cwd == "/project"


@pytest.mark.parametrize(
    ("check", "uid", "inherited"), [(PASSED, 1000, {"MINE": "1"}), (FAILED, 1000, None), (PASSED, 0, None)]
)
def test_a_private_job_runs_anywhere_with_the_environment_only_where_the_check_passed(yard, check, uid, inherited):
    change_machine(yard, host_id="new", uid=uid)
    secrets = JobSecrets(inherited=(EnvironmentSetting(name="MINE", value="1"),))
    yard.add_job("job", DEFAULT_POOL, run=RunSettings(submitter=SUBMITTER), secrets=secrets)
    yard.add_tasks("task")
    note(yard, check)
    assert yard.process("task").launch.inherited == inherited


@pytest.mark.parametrize(("user", "inherited"), [(SUBMITTER.user, {"MINE": "1"}), ("bob", None)])
def test_a_retry_by_somebody_else_does_not_hand_the_environment_to_their_machines(yard, user, inherited):
    secrets = JobSecrets(inherited=(EnvironmentSetting(name="MINE", value="1"),))
    yard.add_job("job", DEFAULT_POOL, run=RunSettings(submitter=SUBMITTER), secrets=secrets)
    yard.add_tasks("task")
    yard.finish("task", 1)
    yard.finish_uploads()
    change_machine(yard, host_id="new", uid=1001)
    retrier = replace(SUBMITTER, uid="1001", user=user, hosts=(PASSED,))
    yard.do(job_retry.retry_all, "job", JobRetry(submitter=retrier), "")
    assert yard.process("task").launch.inherited == inherited


@pytest.mark.parametrize("task", [{}, {"gang": gang_of(2)}], ids=["task", "gang"])
def test_work_that_finds_its_folder_gone_goes_to_another_machine_at_no_cost(task):
    cluster = Cluster(hosts=1)
    with closing(cluster.store):
        submit(cluster, "job", "task", task=task)
        first, second = cluster.agents[0], cluster.add_host(host_id="new")
        note(cluster, PASSED)
        assert {process.launch.cwd_inode for process in first.workers} == {"2"}
        first.end(first.workers[0], failure=Failure(code=FOLDER_LOST, message="It is gone."))
        cluster.settle()
        cluster.wait(2 * SECOND)
        assert (first.workers, {process.launch.cwd_inode for process in second.workers}) == ([], {"7"})
        assert (cluster.task("task").retry_count, cluster.task("task").requeue_count) == (0, 1)

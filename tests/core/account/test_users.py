"""Adding, changing and removing users."""

import pytest

from batchyard.core.account import users
from batchyard.core.jobs import job_operations, job_retry, schedules, user_removal
from batchyard.core.pools import pool_operations
from batchyard.model.errors import BatchError
from batchyard.model.records import JobState, ScheduleState
from batchyard.model.sizes import GIB
from batchyard.model.specs.jobs import JobRetry, JobSpec, PoolInfo
from batchyard.model.specs.pools import PoolSpec
from batchyard.model.specs.schedules import ScheduleSpec, Timetable
from batchyard.model.specs.users import MOST_USERS, Clearable, UserPatch, UserSpec
from batchyard.model.times import HOUR
from tests.core.yard import template


def add(yard, name="ada", **settings):
    return yard.do(users.add, UserSpec(name=name, **{"trusted": True} | settings), "a2V5")


def refusal(yard, operation, *arguments):
    with pytest.raises(BatchError) as refused:
        yard.do(operation, *arguments)
    return refused.value


def add_job(yard, user):
    spec = JobSpec(id="hers", pool_info=PoolInfo(pool_id="pool"))
    yard.do(lambda state: job_operations.add_job(state, spec, user.id))
    yard.add_tasks("t", job="hers")


def test_a_name_is_taken_until_its_user_is_removed_and_the_next_is_someone_else(yard):
    first = add(yard)
    assert refusal(yard, users.add, UserSpec(name="ada", trusted=True), "").code == "UserExists"
    yard.do(user_removal.remove_user, "ADA", False)
    yard.restart()
    assert refusal(yard, users.find, "ada").code == "UserNotFound"
    assert add(yard).id != first.id


def test_an_account_has_a_limited_number_of_users(yard):
    def fill(state):
        for number in range(1, MOST_USERS):
            users.add(state, UserSpec(name=f"u{number}", trusted=True), "")

    yard.do(fill)
    assert refusal(yard, users.add, UserSpec(name="ada", trusted=True), "").code == "TooManyUsers"
    yard.do(user_removal.remove_user, "u1", False)
    add(yard)


def test_a_change_leaves_the_other_settings_and_outlasts_a_restart(yard):
    add(yard, weight=2.0, max_cores=8, max_memory="1G")
    yard.do(users.update, "ada", UserPatch(max_gpus=0, clear=(Clearable.MAX_CORES,)))
    yard.restart()
    ada = yard.do(users.find, "ada")
    assert (ada.weight, ada.max_cores, ada.max_memory, ada.max_gpus, ada.key) == (2, None, GIB, 0, "a2V5")


@pytest.mark.parametrize(
    ("settings", "patch"),
    [
        ({}, UserPatch(trusted=False)),
        ({"trusted": None, "unix_user": "ada"}, UserPatch(clear=(Clearable.UNIX_USER,))),
        ({"admin": True}, UserPatch(admin=False)),
    ],
)
def test_no_change_leaves_a_user_neither_tied_nor_trusted(yard, settings, patch):
    before = add(yard, **settings)
    assert refusal(yard, users.update, "ada", patch).code == "UserNotSeparated"
    assert yard.do(users.find, "ada") == before


def test_the_first_user_stays_an_administrator(yard):
    for refused in ((user_removal.remove_user, True), (users.update, UserPatch(admin=False))):
        assert refusal(yard, refused[0], "admin", refused[1]).code == "OperationInvalidForCurrentState"
    yard.do(users.update, "admin", UserPatch(weight=3.0))
    yard.restart()
    assert yard.do(users.find, "admin").weight == 3


def test_removal_names_unfinished_work_and_by_force_ends_only_that_users(yard):
    ada = add(yard)
    yard.add_pool(slots=3)
    yard.add_job()
    yard.add_tasks("other")
    add_job(yard, ada)
    hourly = ScheduleSpec(id="s", schedule=Timetable(recurrence_interval="PT1H"), job_specification=template())
    yard.do(schedules.add_schedule, hourly, ada.id)
    yard.do(pool_operations.add_pool, PoolSpec(id="own", target_dedicated_nodes=1), ada.id)

    refused = refusal(yard, user_removal.remove_user, "ada", False)
    assert "job hers, job s:job-1, schedule s, pool own" in refused.message
    assert yard.busy == {"other", "t"}

    yard.do(user_removal.remove_user, "ada", True)
    yard.wait(2 * HOUR)
    assert yard.busy == {"other"}
    assert [job.state for job in yard.view.jobs.values() if job.owner == ada.id] == [JobState.COMPLETED] * 2
    assert yard.schedule.state is ScheduleState.COMPLETED
    assert {pool.spec.id: pool.dedicated_nodes for pool in yard.view.pools.values()} == {"pool": 1, "own": 0}


def test_a_removed_users_job_cannot_be_run_again(yard):
    yard.add_pool()
    add_job(yard, add(yard))
    yard.do(user_removal.remove_user, "ada", True)
    assert "ada, has been removed" in refusal(yard, job_retry.retry_all, "hers", JobRetry(), "").message
    assert not yard.busy

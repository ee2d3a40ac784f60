"""What is owed to the address of `--notify`, and when it is tried."""

from batchyard.core import activity
from batchyard.core.explain import explain
from batchyard.core.jobs import notices
from batchyard.model.records import JobResult
from batchyard.model.specs.runs import JobSecrets
from batchyard.model.times import HOUR, MINUTE, SECOND
from tests.core.runs import cancel, change_machine, delete, retry, submit

ADDRESS = "https://hooks.test/hush"
NOTIFY = JobSecrets(notify_url=ADDRESS)


def owed(yard):
    return [each.notice for each in yard.do(notices.owed)]


def end_a_job(yard, exit_code=0):
    submit(yard, "job", secrets=NOTIFY)
    assert owed(yard) == []
    yard.finish("job", exit_code)


def test_a_notice_is_owed_across_restarts_until_it_is_taken(yard):
    end_a_job(yard)
    (notice,) = owed(yard)
    assert (notice.result, notice.task_counts.succeeded) == (JobResult.SUCCEEDED, 1)
    yard.restart()
    assert (owed(yard), yard.do(notices.address, yard.job.key)) == ([notice], ADDRESS)
    assert not yard.do(activity.is_idle)
    yard.wait(SECOND)
    yard.post_notices()
    yard.restart()
    assert (owed(yard), yard.do(activity.is_idle)) == ([], True)


def test_a_job_with_no_address_owes_none(yard):
    submit(yard, "job")
    yard.finish("job")
    assert owed(yard) == []


def test_it_is_tried_with_growing_pauses_for_over_an_hour_and_why_tells_of_it(yard):
    end_a_job(yard)
    start, pauses = yard.now, []
    while owed(yard):
        pauses.append(owed(yard)[0].due - yard.now)
        yard.wait(pauses[-1])
        yard.post_notices("the receiver is away")
        assert "the receiver is away" in yard.do(explain.explain_job, "job").notice
        yard.restart()
    assert (len(pauses), sorted(pauses)) == (notices.MOST_TRIES, pauses)
    assert HOUR < yard.now - start < 2 * HOUR
    assert "given up after 15 tries" in yard.do(explain.explain_job, "job").notice
    assert yard.do(activity.is_idle)


def test_each_end_of_a_retried_job_has_its_notice_in_order(yard):
    end_a_job(yard, exit_code=1)
    retry(yard, "job")
    yard.finish("job")
    yard.wait(SECOND)
    for result in (JobResult.FAILED, JobResult.SUCCEEDED):
        assert [notice.result for notice in owed(yard)] == [result]
        yard.post_notices()
    assert owed(yard) == []


def test_a_repeated_answer_does_not_strike_the_next_notice(yard):
    end_a_job(yard, exit_code=1)
    (first,) = owed(yard)
    retry(yard, "job")
    yard.finish("job")
    for _ in range(2):
        yard.do(notices.note_try, yard.job.key, first.key, None)
    assert [notice.result for notice in owed(yard)] == [JobResult.SUCCEEDED]


def test_neither_a_cancel_nor_a_partial_retry_is_reported_as_success(yard):
    change_machine(yard, cores=1)
    submit(yard, "job", "a", "b", secrets=NOTIFY)
    cancel(yard, "job")
    retry(yard, "job", "a")
    yard.finish("a")
    yard.wait(MINUTE)
    assert [(each.result, each.task_counts.active) for each in yard.job.notices] == [("cancelled", 1), ("failed", 1)]


def test_the_address_is_in_no_record_and_goes_with_the_job(yard):
    end_a_job(yard)
    key = yard.job.key
    yard.wait(SECOND)
    yard.post_notices("the receiver is away")
    assert "hush" not in repr((yard.view, yard.do(notices.owed), yard.do(explain.explain_job, "job")))
    delete(yard, "job")
    assert (owed(yard), yard.do(notices.address, key)) == ([], None)

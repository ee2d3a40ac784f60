from batchyard.core.jobs import job_operations
from batchyard.model.conditions import UNCONDITIONAL
from batchyard.model.specs.fields import TaskConstraints
from batchyard.model.times import HOUR, MINUTE
from batchyard.store import database


def test_the_rows_of_a_deleted_job_neither_stay_due_nor_hide_a_live_task(yard, monkeypatch):
    monkeypatch.setattr(database, "_MOST_PASSED_OVER", 2)
    yard.add_pool()
    for job, retention, names in (("deleted", "PT1H", "abcde"), ("job", "PT2H", "z")):
        yard.add_job(job)
        yard.add_tasks(*names, job=job, constraints=TaskConstraints(retention_time=retention))
        for name in names:
            yard.finish(name)
    yard.do(job_operations.delete_job, "deleted", False, UNCONDITIONAL)
    yard.wait(HOUR + MINUTE)
    assert yard.store.needs_purge()
    assert yard.core.next_wake == yard.task("z").expires
    yard.wait(HOUR)
    assert yard.task("z").cleaned

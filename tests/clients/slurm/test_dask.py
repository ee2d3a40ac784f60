"""dask-jobqueue's SLURMCluster."""

from tests.support.waiting import wait_for


def test_workers_start_as_jobs_and_leave_the_queue_with_their_cluster(report, shell, scene, tmp_path):
    # Both must run at once, however few cores this machine has.
    found = report("with_dask.py", scene.pool(slots=2).id)
    assert found["total"] == sum(number**2 for number in range(100))
    assert len(set(found["jobs"])) == 2
    for job in found["jobs"]:
        assert "Start worker at" in (tmp_path / f"logs/dask-worker-{job}.err").read_text()
    wait_for(lambda: not shell("squeue", "--noheader", "--name=dask-worker").stdout)

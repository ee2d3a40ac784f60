import signal

import pytest

from tests.support.processes import is_alive
from tests.support.server import ServerProcess
from tests.support.waiting import wait_for


@pytest.mark.slow
@pytest.mark.parametrize("stop_signal", [signal.SIGTERM, signal.SIGINT], ids=lambda number: number.name)
def test_a_clean_stop_leaves_no_process_and_its_tasks_run_again(own_server, workload, stop_signal):
    workload.add({"parent": "[ -e second-run ] && exit 0; sleep 600 & touch second-run; wait"})
    wait_for((workload.directory / "second-run").exists)
    assert len(own_server.processes()) >= 3

    assert own_server.stop(stop_signal) == 0
    assert own_server.processes() == []
    assert not (own_server.data / "endpoint").exists()
    assert "Traceback" not in own_server.log.read_text()

    own_server.start()
    info = workload.finish()["parent"]
    assert (info.exit_code, info.retry_count, info.requeue_count) == (0, 0, 1)
    assert workload.runs() == {"parent": 2}


@pytest.mark.slow
def test_kept_tasks_run_on_for_the_next_server(tmp_path, workload_on):
    with ServerProcess(tmp_path / "data", "--keep-tasks") as server:
        workload = workload_on(server)
        task = workload.add_gated("task", exit_code=3)
        assert server.stop() == 0
        assert is_alive(task)

        server.flags = []
        server.start()
        workload.open_gate("task")
        info = workload.finish()["task"]
        assert (info.exit_code, info.requeue_count) == (3, 0)
        assert workload.runs() == {"task": 1}

        server.stop()
        assert server.processes() == []


def test_a_client_that_stalls_cannot_hold_up_a_stop(own_server, workload):
    workload.add({"task": "truncate --size 1G $AZ_BATCH_TASK_DIR/large"})
    workload.finish()
    download = workload.batch.download_task_file("job", "task", "large")
    assert next(download)
    assert own_server.stop() == 0
    assert own_server.processes() == []
    assert "Traceback" not in own_server.log.read_text()

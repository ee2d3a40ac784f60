"""A server that is killed in the middle of a transfer costs no task."""

import os
import signal
from contextlib import contextmanager, suppress

import psutil

from tests.files.builders import output, resource
from tests.sdk15.builders import Scene, task
from tests.support.sdk import batch_client
from tests.support.waiting import wait_for
from tests.transfer.builders import Account

# Far more than the sockets' buffers hold.
DATA = os.urandom(1_000_000) * 100


def transfer_of(server):
    for pid in server.processes():
        with suppress(psutil.Error):
            for child in psutil.Process(pid).children():
                if "batchyard.transfer" in child.cmdline():
                    return child
    return None


@contextmanager
def held_halfway(server, folder, pattern):
    """Lets the transfer run in short steps, until a part of its file is in the folder."""
    transfer = wait_for(lambda: transfer_of(server))
    transfer.suspend()

    def has_begun():
        with suppress(psutil.TimeoutExpired):
            transfer.resume()
            transfer.wait(0.002)
        transfer.suspend()
        return any(path.stat().st_size for path in folder.glob(pattern))

    try:
        while not has_begun():
            pass
        yield
    finally:
        transfer.send_signal(signal.SIGCONT)


def test_a_download_and_an_upload_both_survive(own_server, unique_id, gate):
    with Account(own_server) as account, batch_client(own_server) as batch:
        account.put("box", {"in": DATA})
        job = Scene(batch, unique_id).job()
        files, outputs = [resource(auto_storage_container_name="box")], [output("in", "batchyard://box", "out")]
        job.add(task("t", gate.hold, resource_files=files, output_files=outputs))
        with held_halfway(own_server, own_server.data, "machine/nodes/*/workitems/*/*/t/wd/.batchyard-*"):
            own_server.kill()
        own_server.start()
        gate.reached()
        gate.open()
        with held_halfway(own_server, own_server.data, "storage/incoming/*"):
            own_server.kill()
        assert not (own_server.data / "storage/containers/box/out").exists()
        own_server.start()
        info = job.finished("t")
        assert (info.result, info.retry_count, info.requeue_count, len(gate.reached())) == ("success", 0, 0, 1)
        assert account.get("box", "out").content == DATA
        assert list(own_server.data.glob("storage/incoming/*")) == []

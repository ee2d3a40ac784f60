"""Small outputs leave the machine with their task's result."""

import pytest

from batchyard.model.protocol.directories import LARGEST_ENCLOSED
from batchyard.model.protocol.messages import Prefetch, PrivateDirectory, Resync
from tests.support.waiting import wait_for


def send_task(machine, script):
    """With another that waits for its slot. Returns its result."""
    private = PrivateDirectory(job=1, job_id="job", task=2, task_id="task", outputs_folder="job-1")
    launch = machine.launch_order(script, private=private, outputs=("out*",), try_number=1, prefetch_key=1)
    machine.send(launch, Prefetch(prefetch_key=1, launch=machine.launch_order(["true"], directory="workitems/next")))
    return machine.result(launch.order)


def test_a_parcel_frees_the_slot_and_is_sent_only_once(machine):
    result = send_task(machine, "mkdir out; echo a > out/a; chmod 640 out/a; echo left > other")
    delivery, files = result.parcel.delivery, result.parcel.files
    assert (delivery.enclosed, delivery.entries[1].mode) == ({"out/a": b"a\n"}, 0o640)
    assert (files.outputs, files.left_names, result.parcel.is_complete) == (1, ("other",), False)
    assert result.successor is not None
    hellos = len(machine.hellos)
    machine.send(Resync())
    wait_for(lambda: len(machine.hellos) > hellos)
    assert all(each.parcel is None for each in machine.hellos[-1].finished if each.order == result.order)


@pytest.mark.slow
@pytest.mark.parametrize(
    "script",
    [
        "touch out; false",
        f"head -c {LARGEST_ENCLOSED} /dev/zero > out; echo > out2",
        "mkdir out; cd out; touch $(seq 64)",
        "echo a > a; ln -s a out",
        "touch out$(printf '\\377')",
    ],
)
def test_what_needs_a_transfer_keeps_its_slot(machine, script):
    result = send_task(machine, script)
    assert (result.parcel, result.successor) == (None, None)

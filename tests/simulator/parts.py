"""The small parts of a simulated machine."""

from collections import deque
from dataclasses import dataclass

from batchyard.model.protocol.coordinator import GangStatus
from batchyard.model.protocol.messages import Launch
from batchyard.model.records import ErrorReport
from batchyard.model.specs.files import ContainerDestination, Destination, OutputFile, UploadCondition, UploadOptions
from batchyard.model.times import SECOND
from batchyard.model.usage import HostMetrics


@dataclass(eq=False)
class Process:
    launch: Launch
    start_time: int
    dying: bool = False
    # Its command has ended and was reported; only what that left in the background remains.
    lingers: bool = False
    # It is dying, but has time to save its work and exit with a code of its own.
    has_grace: bool = False
    # Only for a coordination service.
    gang_status: GangStatus | None = None
    error_report: ErrorReport | None = None


class Link:
    """Batches on their way, in order. They are lost only with the whole link."""

    def __init__(self):
        self.commands = deque()
        self.reports = deque()
        # What the server's fetcher of logs holds: an answer that it has yet to store, and its next question.
        self.logs, self.receipts = None, ()
        self.wants_kept, self.asked_for_kept = True, False


def host_metrics_at(time):
    """Of a machine that is always half busy."""
    counters = dict.fromkeys(HostMetrics.__struct_fields__, time // SECOND)
    return HostMetrics(
        **counters | {"time": time, "busy_cpu_seconds": time / SECOND, "total_cpu_seconds": 2 * time / SECOND}
    )


def output_file(condition=UploadCondition.COMPLETION):
    destination = Destination(container=ContainerDestination(container_url="batchyard://results"))
    return OutputFile(
        file_pattern="*", destination=destination, upload_options=UploadOptions(upload_condition=condition)
    )

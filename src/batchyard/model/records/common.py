"""What the records of several resources share."""

import msgspec

from batchyard.model.times import Instant

FOLDER_LOST = "WorkingDirectoryLost"


class Record(msgspec.Struct, kw_only=True, omit_defaults=True, gc=False):
    pass


class Detail(Record, kw_only=True):
    name: str
    value: str


class Failure(Record, kw_only=True):
    """Batch's failureInfo, and also a resize error or a node error."""

    code: str
    message: str
    category: str = "usererror"
    details: tuple[Detail, ...] = ()


class ContainerInfo(Record, kw_only=True):
    container_id: str | None = None
    state: str | None = None
    error: str | None = None


class Execution(Record, kw_only=True):
    """The course of a start, preparation or release task. It runs until it has an end time."""

    start_time: Instant
    end_time: Instant | None = None
    exit_code: int | None = None
    failure: Failure | None = None
    retry_count: int = 0
    last_retry_time: Instant | None = None
    stderr_tail: str = ""
    container: ContainerInfo | None = None

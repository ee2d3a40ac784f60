"""The jobs that have tasks waiting, in the order in which the scheduler serves them."""

from batchyard.model.replies.explanations import Explanation
from batchyard.model.replies.usage import Reply
from batchyard.model.times import Instant


class TaskSize(Reply, kw_only=True, frozen=True):
    """What a task asks for, with all its members. Memory is in bytes."""

    slots: int
    # Whether its slots are cores.
    are_cores: bool
    memory: int
    gpus: float
    # 0 unless it is a gang.
    members: int


class WaitingJob(Reply, kw_only=True, frozen=True):
    id: str
    display_name: str | None
    owner: int
    pool_id: str
    # In its pool's queue, from 1. None if it could not start a task even with room.
    place: int | None
    priority: int
    created: Instant
    waiting: int
    running: int
    # Both are of the task that is next.
    size: TaskSize
    why: Explanation


class WaitingJobs(Reply, kw_only=True, frozen=True):
    jobs: int
    tasks: int
    page: tuple[WaitingJob, ...]

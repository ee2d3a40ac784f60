"""Whether the account has anything to do, and the end of the pause that follows `batchyard stop`."""

from batchyard.core.explain import explain
from batchyard.core.state import State
from batchyard.core.state.work import Job
from batchyard.model.records import JobState, ScheduleState
from batchyard.model.times import UNLIMITED

_SCHEDULE_AT_REST = (ScheduleState.DISABLED, ScheduleState.COMPLETED)


def is_idle(state: State) -> bool:
    """Whether nothing will happen until a client asks for it. So a job that is stuck does not count as waiting."""
    if state.orders or state.paused:
        return not state.orders
    if state.notifying or any(each.record.state not in _SCHEDULE_AT_REST for each in state.schedules.values()):
        return False
    return all(_is_at_rest(state, job) for job in state.jobs.values())


def resume(state: State) -> None:
    if not state.paused:
        return
    state.paused = False
    for node in state.nodes.values():
        state.mark_dirty(node)
        for job_node in node.job_nodes.values():
            if job_node.record.owes_release:
                state.mark_dirty(job_node)
    for schedule in state.schedules.values():
        state.mark_dirty(schedule)
    state.mark_all_to_fill()


def _is_at_rest(state: State, job: Job) -> bool:
    if job.record.state is JobState.COMPLETED:
        return True
    # Its timer stands for its time limit, or for its end once no more tasks can come.
    if job.has_ended or state.timers.due(job) < UNLIMITED:
        return False
    # One that waits for another job moves only after that one, which speaks for both.
    return not job.tasks or job.is_held or explain.is_stuck(state, job.spec.id)

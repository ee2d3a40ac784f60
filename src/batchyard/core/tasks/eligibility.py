"""Whose work may start on a node. Feasibility asks this before a placement, and a retry asks it again.

A job's submitter lists the hosts that have been checked for its folder and user. Those that passed get the submitter's
environment, and only they run a job in place. A host that is not listed takes none of the job's tasks until it is.
"""

from collections.abc import Iterable
from typing import NamedTuple

from msgspec.structs import replace

from batchyard.core.state import State
from batchyard.core.state.entities import Job, Machine, Node
from batchyard.model.protocol.messages import Result
from batchyard.model.records import FOLDER_LOST, OrderKind, OrderRecord
from batchyard.model.specs.runs import OTHER_FOLDER, UNPROVEN_FOLDER, HostCheck, Submitter


class Objection(NamedTuple):
    words: str
    # Otherwise the machine has yet to be checked, or has passed before and may well again.
    is_lasting: bool
    code: str = "NotSubmittersMachine"


def may_start_again(state: State, job: Job, node: Node) -> bool:
    """For a retry in the same slots, which placement does not see."""
    return not state.paused and not is_foreign(state, job, node)


def is_foreign(state: State, job: Job, node: Node) -> bool:
    run = job.spec.run
    return run is not None and run.submitter is not None and objection(state, job, node.machine) is not None


def objection(state: State, job: Job, machine: Machine) -> Objection | None:
    run = job.spec.run
    if run is None or run.submitter is None:
        return None
    if problem := run.submitter.other_user(state.settings.agents.task_user, machine.record.uid):
        return Objection(problem, is_lasting=True) if run.cwd else None
    if (check := run.submitter.check_of(machine.record.host_id)) is None:
        return Objection("the job's folder has yet to be checked", is_lasting=False)
    if run.cwd and check.inode and check.problem in (OTHER_FOLDER, UNPROVEN_FOLDER):
        # Only the submitter can say that the new folder is the job's.
        words = f"{run.cwd} is another folder now, as when it is deleted and made again"
        return Objection(words, is_lasting=True, code="FolderReplaced")
    return Objection(check.problem, is_lasting=not check.inode) if check.problem and run.cwd else None


def note_checks(state: State, job_keys: Iterable[int], checked: Submitter, checks: list[HostCheck]) -> None:
    known = {machine.record.host_id for machine in state.machines.values()}
    for job in filter(None, map(state.jobs_by_key.get, job_keys)):
        submitter = job.spec.run and job.spec.run.submitter
        # A retry may have brought another meanwhile.
        if submitter and submitter.folder == checked.folder:
            kept = replace(submitter, hosts=tuple(each for each in submitter.hosts if each.host_id in known))
            _set_submitter(state, job, kept.with_checks(checks))


def note_lost_folder(state: State, order: OrderRecord, report: Result) -> Result:
    """A machine that has lost the folder is passed over, and what did not start there counts as interrupted."""
    if report.failure is None or report.failure.code != FOLDER_LOST:
        return report
    job, host_id = state.jobs_by_key.get(order.job), state.nodes[order.node_id].machine.record.host_id
    submitter = job.spec.run.submitter if job and job.spec.run else None
    if job and submitter and (check := submitter.check_of(host_id)):
        _set_submitter(state, job, submitter.with_checks([replace(check, problem="the job's folder has been lost")]))
    # A release cannot go elsewhere.
    return report if order.kind is OrderKind.RELEASE else replace(report, stopped=True)


def _set_submitter(state: State, job: Job, submitter: Submitter) -> None:
    assert job.spec.run is not None
    if submitter != job.spec.run.submitter:
        job.record.spec = replace(job.spec, run=replace(job.spec.run, submitter=submitter))
        state.save_and_mark(job)

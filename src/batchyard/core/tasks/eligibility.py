"""Whose work may start on a node. Feasibility asks this before a placement, and a retry asks it again.

The work of a user who is tied to a Unix account goes only to the machines that have been found to have it.

A job's submitter lists the hosts that have been checked for its folder and user. Those that passed get the submitter's
environment, and only they run a job in place. A host that is not listed takes none of the job's tasks until it is.
"""

from collections.abc import Iterable
from typing import NamedTuple

from msgspec.structs import replace

from batchyard.core.account import unix_accounts
from batchyard.core.state import State
from batchyard.core.state.compute import Machine, Node
from batchyard.core.state.work import Job
from batchyard.model.protocol.messages import Result
from batchyard.model.records import FOLDER_LOST, AccountCheck, OrderKind, OrderRecord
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
    return objection(state, job, node.machine) is not None


def objection(state: State, job: Job, machine: Machine) -> Objection | None:
    user = state.users[job.record.owner]
    is_tied = user.unix_user is not None or not user.is_trusted
    if is_tied and (problem := unix_accounts.problem(state, user.id, machine)):
        return Objection(problem, is_lasting=problem != unix_accounts.UNCHECKED, code="UnixAccountUnavailable")
    run = job.spec.run
    if run is None or run.submitter is None:
        return None
    if problem := run.submitter.other_user(unix_accounts.task_user(state, user.id, machine), machine.record.uid):
        return Objection(problem, is_lasting=True) if run.cwd else None
    if (check := run.submitter.check_of(machine.record.host_id)) is None:
        return Objection("the job's folder has yet to be checked", is_lasting=False)
    if run.cwd and check.inode and check.problem in (OTHER_FOLDER, UNPROVEN_FOLDER):
        # Only the submitter can say that the new folder is the job's.
        words = f"{run.cwd} is another folder now, as when it is deleted and made again"
        return Objection(words, is_lasting=True, code="FolderReplaced")
    return Objection(check.problem, is_lasting=not check.inode) if check.problem and run.cwd else None


def note_account(state: State, machine_name: str, unix_user: str, check: AccountCheck) -> None:
    if (machine := state.machines.get(machine_name)) is None or machine.record.accounts.get(unix_user) == check:
        return
    machine.record.accounts = machine.record.accounts | {unix_user: check}
    state.unit_of_work.save(machine.record)
    for pool in state.pools.values():
        state.mark_dirty(pool)
    for node in machine.nodes.values():
        state.mark_dirty(node)
    for job in state.jobs.values():
        if state.users[job.owner].unix_user == unix_user:
            state.mark_dirty(job)
    state.mark_all_to_fill()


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

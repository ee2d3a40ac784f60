"""Asks the agents where a running task's processes stand."""

import asyncio
from itertools import islice
from typing import NamedTuple

from batchyard.core.state import State
from batchyard.core.state.work import Job
from batchyard.model import layout
from batchyard.model.errors import BatchError
from batchyard.model.protocol.file_requests import FileReply, ReadStacks
from batchyard.model.records import GangPhase, TaskRecord, TaskState
from batchyard.model.replies.stacks import MemberStacks, TaskStacks
from batchyard.model.stacks import Stacks
from batchyard.model.times import SECOND, Ticks
from batchyard.service.loop import Service
from batchyard.training.stacks.grouping import Grouping

_MOST_ASKED = 100
_MOST_SHOWN = 5
_OUT_OF_REACH = Stacks(problem="the machine is out of reach")


class _Member(NamedTuple):
    rank: int
    name: str
    directory: str


class _Target(NamedTuple):
    task_id: str
    # The members that run, by machine and node.
    members: dict[tuple[str, str], list[_Member]]


async def of_task(service: Service, job_id: str, task_id: str) -> TaskStacks:
    return await _take(service, await service.apply(_running_task, job_id, task_id))


async def of_silent_gangs(service: Service, job_id: str, task_id: str | None, least: Ticks) -> list[TaskStacks]:
    """It costs a gang that writes output only a look at the times of its files."""
    gangs = await service.apply(_running_gangs, job_id, task_id)
    replies = await asyncio.gather(*(_ask(service, gang, silence_only=True) for gang in gangs))
    silences = map(_silence, replies)
    silent = [gang for gang, silence in zip(gangs, silences, strict=True) if silence is not None and silence >= least]
    return await asyncio.gather(*(_take(service, gang) for gang in silent[:_MOST_SHOWN]))


def _running_task(state: State, job_id: str, task_id: str) -> _Target:
    job = state.job(job_id)
    task = state.task(job, task_id)
    if task.state is not TaskState.RUNNING:
        raise BatchError("TaskNotRunning", f"Task {task.id} is {task.state}.")
    if not (target := _target(state, job, task)).members:
        raise BatchError("TaskHasNoProcess")
    return target


def _running_gangs(state: State, job_id: str, task_id: str | None) -> list[_Target]:
    job = state.job(job_id)
    tasks = (job.tasks.get(key) for key, gang in state.gangs.items() if gang.job == job.key)
    asked = tasks if task_id is None else [state.task(job, task_id)]
    running = (task for task in asked if task and task.gang and task.gang.phase is GangPhase.RUNNING)
    return [_target(state, job, task) for task in islice(running, _MOST_ASKED)]


def _target(state: State, job: Job, task: TaskRecord) -> _Target:
    if task.gang is None:
        placed = [(task.node_id or "", _Member(0, f"Task {task.id}", layout.task_directory(job.spec.id, task.id)))]
    else:
        parts = state.unit_of_work.task_spec(task.key).parts()
        placed = [
            (member.node_id, _Member(rank, parts[rank].name, layout.member_directory(job.spec.id, task.id, rank)))
            for rank, member in enumerate(task.gang.members)
            if member.execution is not None and member.execution.end_time is None
        ]
    members: dict[tuple[str, str], list[_Member]] = {}
    for node_id, member in placed:
        if node := state.nodes.get(node_id):
            members.setdefault((node.record.machine, node_id), []).append(member)
    return _Target(task.id, members)


async def _take(service: Service, target: _Target) -> TaskStacks:
    replies = await _ask(service, target, silence_only=False)
    found = {
        member.rank: MemberStacks(name=member.name, node_id=node_id, stacks=stacks)
        for ((_, node_id), members), reply in zip(target.members.items(), replies, strict=True)
        for member, stacks in zip(members, reply.stacks or [_OUT_OF_REACH] * len(members), strict=True)
    }
    found = dict(sorted(found.items()))
    grouping, silence = Grouping((rank, each.name, each.stacks) for rank, each in found.items()), _silence(replies)
    return TaskStacks(
        task_id=target.task_id,
        silent_seconds=None if silence is None else silence // SECOND,
        summary=grouping.summary(),
        listing=grouping.listing(),
        groups=grouping.distinct(),
        members=tuple(found.values()),
    )


async def _ask(service: Service, target: _Target, *, silence_only: bool) -> list[FileReply]:
    async def ask(machine: str, node_id: str, members: list[_Member]) -> FileReply:
        if await service.liveness.find_silent([machine]):
            return FileReply()
        directories = tuple(member.directory for member in members)
        try:
            return await service.ask(
                machine, ReadStacks(node_id=node_id, directories=directories, silence_only=silence_only)
            )
        except ConnectionError:
            return FileReply()

    return await asyncio.gather(*(ask(*place, members) for place, members in target.members.items()))


def _silence(replies: list[FileReply]) -> Ticks | None:
    known = [reply.silence for reply in replies if reply.silence is not None]
    return min(known) if known and len(known) == len(replies) else None

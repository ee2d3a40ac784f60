"""Asks machines whether they see a submitter's folder: all of them at a submission, and later those that come or fail.

By then the submitter is gone. A host that has passed puts the proof into the folder in its place, and that may be the
server's own, since a cluster can be without any machine for a while.
"""

import asyncio
import time
from collections.abc import AsyncIterator, Iterator
from contextlib import asynccontextmanager, suppress
from dataclasses import dataclass, field
from typing import NamedTuple

from msgspec.structs import replace

from batchyard import backoff
from batchyard.core.account import unix_accounts
from batchyard.core.state import State
from batchyard.core.tasks import eligibility
from batchyard.host.folders import checking
from batchyard.host.identity import host_id
from batchyard.model.errors import BatchError
from batchyard.model.protocol.folders import CheckFolder, FolderReply, FolderRequest, MarkFolder, UnmarkFolder
from batchyard.model.specs.runs import HostCheck, Submitter
from batchyard.service.loop import Service

# After each look it rests this long, so that its cost does not grow with the rate of commits.
_REST_SECONDS = 0.25
_FIRST_RECHECK_SECONDS, _LONGEST_RECHECK_SECONDS = 2, 300
_MOST_AT_ONCE = 8
_MOST_WITNESSES = 3
_SECONDS_FOR_REPLY = checking.ANSWER_SECONDS + 6


class Checker(NamedTuple):
    service: Service
    # By host id: the names of the machines that are in reach, and whom the owner's tasks run as there.
    machines: dict[str, str]
    task_users: dict[str, str | None]
    # Whether the server may look into the folder with its own rights.
    is_trusted: bool

    @classmethod
    def of(cls, state: State, service: Service, owner: int) -> "Checker":
        able = [
            each for each in state.machines.values() if each.connected and not unix_accounts.problem(state, owner, each)
        ]
        machines = {each.record.host_id: each.record.name for each in able}
        task_users = {each.record.host_id: unix_accounts.task_user(state, owner, each) for each in able}
        return cls(service, machines, task_users, not state.users[owner].is_confined)

    async def check(self, submitter: Submitter, hosts: list[str], proof: str = "") -> dict[str, FolderReply]:
        """By host id. A machine that gives no answer is left out."""
        silent = await self.service.liveness.find_silent(self.machines[host] for host in hosts)
        hosts = [host for host in hosts if self.machines[host] not in silent]
        request = CheckFolder(submitter=replace(submitter, hosts=()), proof=proof)
        asked = (
            self._ask(
                host, replace(request, task_user=self.task_users[host], known_inode=_known_inode(submitter, host))
            )
            for host in hosts
        )
        return {host: reply for host, reply in zip(hosts, await asyncio.gather(*asked), strict=True) if reply}

    async def check_with_witness(self, submitter: Submitter, hosts: list[str]) -> list[HostCheck]:
        replies = await self.check(submitter, hosts)
        if doubtful := [host for host, reply in replies.items() if reply.needs_proof]:
            async with self._proof(submitter.with_checks(as_checks(submitter, replies))) as proof:
                if proof:
                    replies = {host: reply for host, reply in replies.items() if not reply.needs_proof}
                    replies |= await self.check(submitter, doubtful, proof)
        return as_checks(submitter, replies)

    @asynccontextmanager
    async def _proof(self, submitter: Submitter) -> AsyncIterator[str]:
        path = submitter.folder.path
        witnesses = [each for each in submitter.hosts if not each.problem and each.host_id in self.machines]
        for witness in witnesses[:_MOST_WITNESSES]:
            request = MarkFolder(path=path, inode=witness.inode or "", task_user=self.task_users[witness.host_id])
            if (reply := await self._ask(witness.host_id, request)) and reply.proof:
                try:
                    yield reply.proof
                finally:
                    await self._ask(witness.host_id, UnmarkFolder(proof=reply.proof))
                return
        if not self.is_trusted or submitter.server is None or submitter.server.host_id != host_id():
            yield ""
            return
        mark = await asyncio.to_thread(checking.Mark, path, submitter.server.inode or "")
        try:
            yield mark.proof
        finally:
            await asyncio.to_thread(mark.remove)

    async def _ask(self, host: str, request: FolderRequest) -> FolderReply | None:
        with suppress(ConnectionError, TimeoutError):
            async with asyncio.timeout(_SECONDS_FOR_REPLY):
                return (await self.service.ask(self.machines[host], request)).folder
        return None


def as_checks(submitter: Submitter, replies: dict[str, FolderReply]) -> list[HostCheck]:
    return [
        HostCheck(host_id=host, inode=reply.inode or _known_inode(submitter, host) or None, problem=reply.problem)
        for host, reply in replies.items()
    ]


def _known_inode(submitter: Submitter, host: str) -> str:
    check = submitter.check_of(host)
    return (check.inode if check else None) or ""


class _Claim(NamedTuple):
    owner: int
    submitter: Submitter


@dataclass
class _Rounds:
    """The checks for the waiting jobs that have one submitter. A result that changes makes it another."""

    delays: Iterator[float] = field(
        default_factory=lambda: backoff.delays(_FIRST_RECHECK_SECONDS, _LONGEST_RECHECK_SECONDS)
    )
    # The hosts that were in reach at the last round. One that has come since need not wait for the next.
    hosts: frozenset[str] = frozenset()
    due: float | None = None


async def keep_up(service: Service) -> None:
    """Runs until it is cancelled or the service stops."""
    rounds: dict[_Claim, _Rounds] = {}
    under_way: dict[_Claim, asyncio.Task[None]] = {}
    try:
        while not service.is_stopping:
            under_way = {claim: task for claim, task in under_way.items() if not task.done()}
            commits = service.commits
            try:
                checkers, wanted = await service.apply(_wanted, service)
            except BatchError:
                await asyncio.sleep(_FIRST_RECHECK_SECONDS)
                continue
            rounds = {claim: rounds.get(claim) or _Rounds() for claim in wanted}
            for claim, (jobs, hosts) in wanted.items():
                checker, submitter = checkers[claim.owner], claim.submitter
                is_free = claim not in under_way and len(under_way) < _MOST_AT_ONCE
                if is_free and _take_turn(rounds[claim], submitter, hosts, checker):
                    under_way[claim] = asyncio.create_task(_round(checker, submitter, jobs, hosts))
            await asyncio.sleep(_REST_SECONDS)
            await _next_commit(service, commits, _FIRST_RECHECK_SECONDS if wanted else _LONGEST_RECHECK_SECONDS)
    finally:
        for task in under_way.values():
            task.cancel()
        await asyncio.gather(*under_way.values(), return_exceptions=True)


def _wanted(state: State, service: Service) -> tuple[dict[int, Checker], dict[_Claim, tuple[list[int], set[str]]]]:
    """For each submitter: the keys of its jobs that have a task to start, and the hosts that they cannot use."""
    checkers, wanted = dict[int, Checker](), dict[_Claim, tuple[list[int], set[str]]]()
    for *_, key in (rank for queue in state.queues.values() for rank in queue):
        if (run := state.jobs_by_key[key].spec.run) is None or run.submitter is None:
            continue
        if (owner := state.jobs_by_key[key].owner) not in checkers:
            checkers[owner] = Checker.of(state, service, owner)
        settled = (each.host_id for each in run.submitter.hosts if not (each.problem and run.cwd))
        if unsettled := checkers[owner].machines.keys() - settled:
            jobs, hosts = wanted.setdefault(_Claim(owner, run.submitter), ([], set()))
            jobs.append(key)
            hosts |= unsettled
    return checkers, wanted


def _take_turn(rounds: _Rounds, submitter: Submitter, hosts: set[str], checker: Checker) -> bool:
    now = time.monotonic()
    if rounds.due is None and all(map(submitter.check_of, hosts)):
        # They have only just failed.
        rounds.hosts, rounds.due = frozenset(checker.machines), now + next(rounds.delays)
    if rounds.due is not None and now < rounds.due and checker.machines.keys() <= rounds.hosts:
        rounds.hosts = frozenset(checker.machines)
        return False
    rounds.hosts, rounds.due = frozenset(checker.machines), now + next(rounds.delays)
    return True


async def _round(checker: Checker, submitter: Submitter, jobs: list[int], hosts: set[str]) -> None:
    with suppress(BatchError, OSError):
        checks = await checker.check_with_witness(submitter, sorted(hosts))
        await checker.service.apply(eligibility.note_checks, jobs, submitter, checks)


async def _next_commit(service: Service, commits: int, seconds: float) -> None:
    await service.until(lambda: service.commits != commits, seconds)

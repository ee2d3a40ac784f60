"""Asks machines about users' Unix accounts: when an administrator names one, and then as machines come and change."""

import asyncio
import os
import time
from contextlib import suppress
from typing import NamedTuple

from batchyard.core.account import unix_accounts
from batchyard.core.state import State
from batchyard.core.tasks import eligibility
from batchyard.model.errors import BatchError
from batchyard.model.protocol.folders import CheckAccount
from batchyard.model.records import AccountCheck, UserRecord
from batchyard.service.loop import Service

_REST_SECONDS = 0.25
_SECONDS_FOR_REPLY = 10
_RECHECK_FAILED_SECONDS, _RECHECK_PASSED_SECONDS = 10, 300
_MOST_AT_ONCE = 32


class _Question(NamedTuple):
    machine: str
    # A new agent is asked anew.
    boot: str
    request: CheckAccount


async def require_usable(service: Service, user: UserRecord) -> None:
    """Raises BatchError if no machine in reach could run the user's work. A cluster may have none yet, and passes."""
    if user.unix_user is None:
        return
    questions, is_cluster = await service.apply(
        lambda state: (_questions_about(state, user), state.settings.is_cluster)
    )
    replies = await asyncio.gather(*(_ask(service, question) for question in questions))
    checks = {question.machine: check for question, check in zip(questions, replies, strict=True) if check}
    if user.is_confined and not (checks or is_cluster):
        raise BatchError("ServerBusy", "The machine's agent is out of reach.")
    problems = [check.unusable or (check.unsafe if user.is_confined else "") for check in checks.values()]
    if problems and all(problems):
        where = "on any machine in reach. On one, " if len(problems) > 1 else "here, as "
        remedy = ", or pass --trusted to accept that their key is as good as yours" if user.is_confined else ""
        reason = f"The tasks of {user.name} cannot run apart as {user.unix_user} {where}{problems[0]}."
        raise BatchError("UserNotSeparated", f"{reason} Correct that{remedy}.")
    for machine, check in checks.items():
        await service.apply(eligibility.note_account, machine, user.unix_user, check)


def _questions_about(state: State, user: UserRecord) -> list[_Question]:
    if user.unix_user is None or user.is_removed:
        return []
    others = unix_accounts.other_accounts(state, user.name) if user.is_confined else ()
    request = CheckAccount(name=user.unix_user, server_uid=os.geteuid(), others=others)
    records = (machine.record for machine in state.machines.values() if machine.connected)
    return [_Question(each.name, each.boot, request) for each in records if each.uid == 0 or user.is_confined]


def _questions(state: State) -> list[_Question]:
    return [question for user in state.users.values() for question in _questions_about(state, user)]


def _situation(state: State) -> object:
    """All that the questions follow from. It is far cheaper than they are."""
    agents = [each.record.boot for each in state.machines.values() if each.connected]
    return agents, [(user.unix_user, user.is_confined, user.is_removed) for user in state.users.values()]


async def keep_up(service: Service) -> None:
    """Runs until it is cancelled or the service stops."""
    due: dict[_Question, float] = {}
    room = asyncio.Semaphore(_MOST_AT_ONCE)
    situation, soonest = None, 0.0

    def is_tied() -> bool:
        return any(user.unix_user for user in service.users.current())

    async def check(question: _Question) -> None:
        nonlocal soonest
        async with room:
            reply = await _ask(service, question)
        seconds = _RECHECK_FAILED_SECONDS
        with suppress(BatchError):
            if reply is not None:
                await service.apply(eligibility.note_account, question.machine, question.request.name, reply)
                seconds = seconds if reply.unusable or reply.unsafe else _RECHECK_PASSED_SECONDS
        due[question] = time.monotonic() + seconds
        soonest = min(soonest, due[question])

    async with asyncio.TaskGroup() as group:
        while not service.is_stopping:
            await service.until(is_tied, _RECHECK_PASSED_SECONDS)
            commits = service.commits
            with suppress(BatchError):
                if (latest := await service.apply(_situation)) != situation or soonest <= time.monotonic():
                    questions = await service.apply(_questions)
                    situation, due, now = latest, {each: due.get(each, 0) for each in questions}, time.monotonic()
                    for question in [each for each, when in due.items() if when <= now]:
                        due[question] = now + _RECHECK_PASSED_SECONDS
                        group.create_task(check(question))
                    soonest = min(due.values(), default=now + _RECHECK_PASSED_SECONDS)
            await asyncio.sleep(_REST_SECONDS)
            await _next_commit(service, commits)


async def _next_commit(service: Service, commits: int) -> None:
    await service.until(lambda: service.commits != commits, _RECHECK_FAILED_SECONDS)


async def _ask(service: Service, question: _Question) -> AccountCheck | None:
    with suppress(ConnectionError, TimeoutError):
        async with asyncio.timeout(_SECONDS_FOR_REPLY):
            return (await service.ask(question.machine, question.request)).account
    return None

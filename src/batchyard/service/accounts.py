"""Asks machines about users' Unix accounts: when an administrator names one, and then as machines come and change."""

import asyncio
import os
import time
from collections.abc import Iterator
from contextlib import suppress
from typing import NamedTuple

from batchyard.core.account import unix_accounts
from batchyard.core.state import State
from batchyard.core.tasks import eligibility
from batchyard.model.errors import BatchError
from batchyard.model.protocol.folders import CheckAccount
from batchyard.model.records import AccountCheck
from batchyard.service.loop import Service

_REST_SECONDS = 0.25
_SECONDS_FOR_REPLY = 10
_RECHECK_FAILED_SECONDS, _RECHECK_PASSED_SECONDS = 10, 300
_MOST_AT_ONCE = 32
_TRUST = "or, if their key may be as good as the administrator's, pass --trusted"


class _Question(NamedTuple):
    machine: str
    # A new agent is asked anew.
    boot: str
    request: CheckAccount


async def require_usable(service: Service, name: str, unix_user: str | None, *, is_trusted: bool) -> None:
    """Raises BatchError unless the user can be had as asked. A cluster may have no machine yet, so none is no proof."""
    if unix_user is None:
        if not is_trusted:
            raise _refusal(
                f"Nothing would keep {name}'s tasks from the keys. Name an account with --unix-user {_TRUST}."
            )
        return
    questions, is_cluster = await service.apply(_admission, name, unix_user, is_trusted)
    replies = await asyncio.gather(*(_ask(service, question) for question in questions))
    checks = [(question, check) for question, check in zip(questions, replies, strict=True) if check]
    if not (checks or is_cluster or is_trusted):
        raise BatchError("ServerBusy", "The machine's agent is out of reach.")
    problems = [check.unusable or ("" if is_trusted else check.unsafe) for _, check in checks]
    if problems and all(problems):
        where = "On every machine in reach, for example, " if len(problems) > 1 else "On the machine, "
        remedy = "Correct that" if is_trusted else f"Correct that {_TRUST}"
        raise _refusal(f"{name}'s tasks cannot run apart as {unix_user}. {where}{problems[0]}. {remedy}.")
    for question, check in checks:
        await service.apply(eligibility.note_account, question.machine, unix_user, check)


def _admission(state: State, name: str, unix_user: str, is_trusted: bool) -> tuple[list[_Question], bool]:
    if not is_trusted and state.settings.has_open_ray:
        raise _refusal(f"This Ray has no token, so any task could run code as Ray's user. Give it one {_TRUST}.")
    for other in state.users.values():
        shares = other.unix_user == unix_user and other.name != name and not other.is_removed
        if shares and (other.is_confined or not is_trusted):
            raise _refusal(f"{other.name} is tied to {unix_user}. Only trusted users can share a Unix account.")
    return list(_questions_about(state, name, unix_user, is_trusted=is_trusted)), state.settings.is_cluster


def _refusal(reason: str) -> BatchError:
    return BatchError("OperationInvalidForCurrentState", reason)


def _questions_about(state: State, name: str, unix_user: str, *, is_trusted: bool) -> Iterator[_Question]:
    others = () if is_trusted else unix_accounts.other_accounts(state, name)
    request = CheckAccount(name=unix_user, server_uid=os.geteuid(), others=others)
    for machine in state.machines.values():
        if machine.connected and (machine.record.uid == 0 or not is_trusted):
            yield _Question(machine.record.name, machine.record.boot, request)


def _questions(state: State) -> list[_Question]:
    return [
        question
        for user in state.users.values()
        if user.unix_user is not None and not user.is_removed
        for question in _questions_about(state, user.name, user.unix_user, is_trusted=not user.is_confined)
    ]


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

"""Whether a client's job can run in its own folder and with its own environment."""

import asyncio
from collections.abc import Iterable
from contextlib import suppress

from msgspec.structs import replace
from starlette.responses import Response

from batchyard.api.http.replies import json_reply
from batchyard.api.http.request import ApiRequest
from batchyard.core.account import unix_accounts
from batchyard.core.state import State
from batchyard.core.state.compute import Machine
from batchyard.host.folders import checking
from batchyard.host.identity import host_id
from batchyard.model.errors import BatchError
from batchyard.model.protocol.folders import FolderReply
from batchyard.model.records import MachineRecord
from batchyard.model.resources import Resources
from batchyard.model.specs.amounts import parse_memory
from batchyard.model.specs.runs import DEFAULT_POOL, HostCheck, SubmitterClaim, TaskSize
from batchyard.model.specs.wire import encode
from batchyard.service.workers.folder_checks import Checker, as_checks

# The server's own look only serves later checks, so a submission does not wait for a slow one.
_SECONDS_FOR_OWN_LOOK = 2


async def check_submitter(request: ApiRequest) -> Response:
    """The reply's `submitter` is the value for a job's `run.submitter`. The rest is of machines that fit the work."""
    claim = await request.body(SubmitterClaim)
    submitter = replace(claim.submitter, hosts=(), server=None)
    checker = await request.apply(Checker.of, request.service, request.caller.user.id)
    able, is_cluster = await request.apply(_able_machines, claim, request.caller.user.id)
    replies, own = await asyncio.gather(
        checker.check(submitter, list(checker.machines), claim.proof),
        _own_look(claim, is_wanted=is_cluster and checker.is_trusted),
    )
    if not (is_cluster or replies):
        # A refusal would decide for good where the job runs, so the client is told to ask again.
        raise BatchError("ServerBusy", "The machine's agent is out of reach.")
    submitter = submitter.with_checks(as_checks(submitter, replies))
    if own.inode:
        submitter = replace(submitter, server=HostCheck(host_id=host_id(), inode=own.inode))
    passed, failed = 0, []
    for machine in able:
        if (reply := replies.get(machine.host_id)) is not None:
            if problem := reply.problem or submitter.other_user(checker.task_users[machine.host_id], machine.uid):
                failed.append({"machine": machine.hostname if is_cluster else "", "problem": problem})
            else:
                passed += 1
    return json_reply(
        {
            "submitter": encode(submitter),
            "passed": passed,
            "failed": sorted(failed, key=lambda each: each["machine"]),
            "unchecked": len(able) - passed - len(failed),
            "needsProof": any(reply.needs_proof for reply in (own, *replies.values())),
        }
    )


async def _own_look(claim: SubmitterClaim, *, is_wanted: bool) -> FolderReply:
    if is_wanted:
        with suppress(OSError):
            async with asyncio.timeout(_SECONDS_FOR_OWN_LOOK):
                folder = claim.submitter.folder
                return await asyncio.to_thread(checking.look, folder, claim.proof, "", as_submitter=False)
    return FolderReply()


def _able_machines(state: State, claim: SubmitterClaim, owner: int) -> tuple[list[MachineRecord], bool]:
    """Those that could take some of the work, up or down; and whether this is a cluster."""
    machines: Iterable[Machine] = state.machines.values()
    if not state.settings.is_cluster:
        for problem in filter(None, (_account_problem(state, owner, machine) for machine in machines)):
            raise BatchError("OperationInvalidForCurrentState", f"The machine cannot run your tasks: {problem}.")
        return [machine.record for machine in machines], False
    pool_name = (claim.pool_id or "").lower()
    if pool_name != DEFAULT_POOL and (pool := state.pools.get(pool_name)) and pool.nodes:
        machines = dict.fromkeys(node.machine for node in pool.nodes.values())
    sizes = [_resources(size, counts_cores=pool_name == DEFAULT_POOL) for size in claim.sizes or (TaskSize(),)]
    rooms = (
        (each.record, each.capacity.with_slots(each.record.cores))
        for each in machines
        if not _account_problem(state, owner, each)
    )
    return [record for record, room in rooms if any(size.fits(room) for size in sizes)], True


def _account_problem(state: State, owner: int, machine: Machine) -> str:
    problem = unix_accounts.problem(state, owner, machine)
    return "" if problem == unix_accounts.UNCHECKED else problem


def _resources(size: TaskSize, *, counts_cores: bool) -> Resources:
    return Resources.of(size.required_slots * counts_cores, parse_memory(size.memory).first, size.gpus)

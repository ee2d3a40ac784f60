"""Turns an order into the command that an agent needs to carry it out."""

import math
from collections.abc import Iterable, Iterator
from functools import cache, partial

from msgspec.structs import replace

from batchyard.core.account import applications, unix_accounts
from batchyard.core.orders import environments
from batchyard.core.orders.gang_attempt import Attempt
from batchyard.core.state import State
from batchyard.core.state.compute import Node
from batchyard.core.state.work import Job
from batchyard.model import identity, layout, tokens
from batchyard.model.protocol.messages import (
    Boot,
    Clear,
    Collect,
    Command,
    FindPorts,
    Launch,
    LogName,
    Owner,
    Prefetch,
    PrivateDirectory,
    Probe,
    Upload,
)
from batchyard.model.records import ADMIN, GangPhase, OrderKind, OrderRecord, TaskRecord
from batchyard.model.resources import ONE_SLOT
from batchyard.model.specs.fields import Elevation, split_command_line
from batchyard.model.specs.gangs import GangSpec
from batchyard.model.specs.processes import CommandSpec
from batchyard.model.specs.tasks import TaskSpec
from batchyard.model.times import SECOND, Ticks, parse_duration
from batchyard.training.environment import has_pytorch_peers
from batchyard.training.meeting import SERVICE, meeting_rank

_PREPARED_FILES = "AZ_BATCH_JOB_PREP_WORKING_DIR"
_SHORTEST_GANG_GRACE = 2 * SECOND
# After SIGTERM, torchrun kills its workers when so many seconds have passed.
_TORCHRUN_GRACE_VARIABLE, _TORCHRUN_GRACE = "TORCH_ELASTIC_SHUTDOWN_TIMEOUT", 30 * SECOND
_MAY_LINGER = frozenset({OrderKind.START_TASK, OrderKind.PREPARATION})
_GANG_WORK = frozenset(
    {OrderKind.PORTS, OrderKind.PROBE, OrderKind.COORDINATOR, OrderKind.MEMBER, OrderKind.MEMBER_UPLOAD}
)


def command_for(state: State, order: OrderRecord, attempt: Attempt | None = None) -> Command:
    """If one attempt is passed for all the members of a gang, its cluster map is built once."""
    node = state.nodes[order.node_id]
    if order.kind is OrderKind.BOOT:
        containers = node.pool.spec.containers
        return Boot(
            order=order.key,
            node_id=order.node_id,
            packages=node.record.packages,
            mounts=node.record.mounts,
            images=containers.container_image_names,
            registries=containers.container_registries,
        )
    if order.kind in (OrderKind.SWEEP, OrderKind.ERASE):
        remove = order.kind is OrderKind.ERASE
        return Clear(order=order.key, node_id=order.node_id, directory=order.directory, remove=remove)
    if order.kind in _GANG_WORK:
        return _gang_command(attempt or Attempt.of(state, order.task), order)
    job = state.jobs_by_key.get(order.job)
    spec = _spec_of(state, order, node, job)
    launch = _launch(state, order, spec, spec.command_line, environments.for_process(state, order, spec))
    launch = _tell_grace_to_launchers(launch)
    if job is not None and order.collects:
        return _collect(job, launch)
    if order.run is not None:
        assert isinstance(spec, TaskSpec)
        return Upload(order=order.key, launch=launch, files=spec.outputs_due(succeeded=order.run.failure is None))
    return Prefetch(prefetch_key=order.job, launch=launch) if order.prefetch else launch


def commands_for(state: State, orders: Iterable[OrderRecord]) -> Iterator[Command]:
    attempt_of = cache(partial(Attempt.of, state))
    for order in orders:
        yield command_for(state, order, attempt_of(order.task) if order.kind in _GANG_WORK else None)


def private_directory(job: Job, task: TaskRecord) -> PrivateDirectory:
    files = task.private
    return PrivateDirectory(
        job=job.key,
        job_id=job.spec.id,
        task=task.key,
        task_id=task.id,
        generation=files.generation,
        outputs_folder=job.record.outputs_folder,
        is_stored=bool(files.moved or files.was_saved or (files.tally and files.tally.outputs)),
        moved=files.moved,
    )


def _gang_command(attempt: Attempt, order: OrderRecord) -> Command:
    if order.kind is OrderKind.MEMBER:
        return _tell_grace_to_launchers(_member_launch(attempt, order))
    if order.kind is OrderKind.MEMBER_UPLOAD and attempt.record.collected:
        return _collect(attempt.job, _member_launch(attempt, order))
    if order.kind is OrderKind.MEMBER_UPLOAD:
        files = attempt.spec.outputs_due(succeeded=attempt.record.succeeded)
        prefix = f"member-{order.rank}/" if order.rank else ""
        return Upload(order=order.key, launch=_member_launch(attempt, order), files=files, prefix=prefix)
    ranks = attempt.ranks_by_node[attempt.state.nodes[order.node_id]]
    if order.kind is OrderKind.PROBE:
        timeout = attempt.spec.gang and attempt.spec.gang.stall_timeout
        return Probe(
            order=order.key,
            node_id=order.node_id,
            directories=list(map(attempt.member_directory, ranks)),
            stacks_after=parse_duration(timeout) if timeout else None,
        )
    if order.kind is OrderKind.PORTS:
        # The first node's last port is the coordination service's.
        count = len(ranks) + (0 in ranks and attempt.spec.gang is not None)
        owners = [*ranks, SERVICE][:count]
        rank = attempt.spec.gang and meeting_rank(attempt.spec.gang)
        meeting = owners.index(rank) if rank is not None and rank in owners else None
        return FindPorts(
            order=order.key, node_id=order.node_id, directory=order.directory, count=count, meeting=meeting
        )
    service = Launch(
        order=order.key,
        node_id=order.node_id,
        directory=order.directory,
        arguments=[],
        environment={},
        directory_variables={},
        task=order.task,
        try_number=attempt.task.tries,
        owner=Owner.TASK_USER if attempt.state.users[attempt.job.owner].is_confined else Owner.AGENT,
        coordinator_config=attempt.coordinator_config,
    )
    return _as_its_user(attempt.state, service, attempt.state.nodes[order.node_id], attempt.job)


def _member_launch(attempt: Attempt, order: OrderRecord) -> Launch:
    gang, instances = attempt.spec.gang, attempt.spec.multi_instance_settings
    part = attempt.parts[order.rank]
    command_line = part.command_line
    coordinates = instances is not None and attempt.record.phase is GangPhase.COORDINATING
    if instances is not None and coordinates:
        command_line = instances.coordination_command_line
    launch = _launch(attempt.state, order, attempt.spec, command_line, environments.for_member(attempt, order))
    gets_files = instances is None or (coordinates and order.rank == 0)
    return replace(
        launch,
        rank=order.rank,
        is_pytorch_peer=has_pytorch_peers(attempt.coordinator_config),
        may_need_cpus=environments.may_need_cpus(attempt, launch),
        resources=part.resources,
        devices=attempt.members[order.rank].gpus,
        gang_devices=_gang_devices(attempt, order) if launch.container and attempt.members[order.rank].gpus else (),
        directory_variables={**launch.directory_variables, "AZ_BATCH_TASK_SHARED_DIR": attempt.directory},
        resource_files=launch.resource_files if gets_files else (),
        working_files=launch.working_files if instances is None or coordinates else "",
        common_files=instances.common_resource_files if instances and coordinates else (),
        retry=attempt.record.retry,
        may_linger=coordinates,
        resumes=instances is not None and not coordinates,
        grace=_gang_grace(gang, launch.grace) if gang else launch.grace,
        private=launch.private and _member_directory(attempt, order, launch.private),
        needs_tools=gang is not None,
        quotes_stdout=gang is not None,
    )


def _member_directory(attempt: Attempt, order: OrderRecord, private: PrivateDirectory) -> PrivateDirectory:
    local_ranks = attempt.directory_ranks_by_machine[attempt.state.nodes[order.node_id].record.machine]
    return replace(
        private, rank=attempt.directory_rank(order.rank), ranks=attempt.directory_ranks, local_ranks=local_ranks
    )


def _gang_devices(attempt: Attempt, order: OrderRecord) -> tuple[str, ...]:
    machine = attempt.state.nodes[order.node_id].machine
    ranks = (rank for node, ranks in attempt.ranks_by_node.items() if node.machine is machine for rank in ranks)
    return tuple(dict.fromkeys(gpu for rank in ranks for gpu in attempt.members[rank].gpus))


def _tell_grace_to_launchers(launch: Launch) -> Launch:
    if launch.grace is None or launch.grace <= _TORCHRUN_GRACE or _TORCHRUN_GRACE_VARIABLE in (launch.inherited or ()):
        return launch
    default = {_TORCHRUN_GRACE_VARIABLE: str(math.ceil(launch.grace / SECOND))}
    return replace(launch, environment=default | launch.environment)


def _gang_grace(gang: GangSpec, of_run: Ticks | None) -> Ticks:
    if of_run is not None and gang.grace_period == GangSpec(roles=()).grace_period:
        return of_run
    return max(parse_duration(gang.grace_period), _SHORTEST_GANG_GRACE)


def _collect(job: Job, launch: Launch) -> Collect:
    assert job.spec.run is not None
    return Collect(order=launch.order, launch=launch, patterns=job.spec.run.outputs)


def _launch(
    state: State, order: OrderRecord, spec: CommandSpec, command_line: str, environment: dict[str, str]
) -> Launch:
    node, job = state.nodes[order.node_id], state.jobs_by_key.get(order.job)
    packages, prefetch_key = node.record.packages, None
    if job is not None and isinstance(spec, TaskSpec):
        packages += applications.resolve(state, spec.application_package_references, job.record.owner)
        if spec.authentication_token_settings is not None:
            environment["AZ_BATCH_AUTHENTICATION_TOKEN"] = tokens.mint(
                state.users[job.record.owner].token_secret, tokens.job_scope(job.key)
            )
        # Its slot can go straight to the next task only if the core has nothing to do at its end.
        is_plain = order.kind is OrderKind.TASK and order.resources == ONE_SLOT and not spec.output_files
        is_plain = is_plain and job.may_skip_collecting(job.tasks[order.task])
        prefetch_key = job.key if is_plain and order.task != job.record.manager else None
    folder = job.spec.working_files if job else None
    shipped = applications.resolve(state, (folder,), job.record.owner) if job and folder else ()
    user = spec.user_identity.auto_user
    is_admin = user.elevation_level is Elevation.ADMIN if user else node.pool.spec.is_admin(spec.user_identity.username)
    # A prefetched try has yet to be counted.
    try_number = job.tasks[order.task].tries + order.prefetch if job and order.task else 0
    prepared = _preparation_directory(order, job)
    variables = {"AZ_BATCH_JOB_PREP_DIR": prepared, _PREPARED_FILES: f"{prepared}/{layout.WORKING}"} if prepared else {}
    arguments = split_command_line(command_line)
    is_our_module = arguments[:1] == [layout.PYTHON_TOOL]
    launch = Launch(
        order=order.key,
        node_id=order.node_id,
        directory=order.directory,
        arguments=arguments,
        needs_tools=is_our_module,
        # It may stand for a command whose two streams go to one file.
        quotes_stdout=is_our_module,
        environment=environment,
        directory_variables=variables | {each.variable: each.directory for each in packages},
        task=order.task,
        try_number=try_number,
        owner=Owner.AGENT if is_admin else Owner.TASK_USER,
        resources=order.resources,
        devices=order.gpus,
        preparation_directory=prepared,
        retry=order.retry,
        may_linger=order.kind in _MAY_LINGER,
        prefetch_key=prefetch_key,
        resource_files=spec.resource_files,
        packages=packages[len(node.record.packages) :] + shipped,
        working_files=shipped[0].directory if shipped else "",
        container=spec.container_settings,
        registries=node.pool.spec.containers.container_registries if spec.container_settings else (),
        mounts=node.record.mounts,
        hides_shared=order.kind is OrderKind.START_TASK and node.record.hides_shared,
        log=_log_name(order, job, try_number) if job else None,
        pool=0 if job else node.record.pool,
        intercept_credential=_intercept_credential(state, spec, node, job),
    )
    launch = _as_its_user(state, launch, node, job)
    return _with_run_settings(state, launch, order, job, spec) if job and job.spec.run else launch


def _as_its_user(state: State, launch: Launch, node: Node, job: Job | None) -> Launch:
    if len(state.users) == 1 and state.users[ADMIN].unix_user is None:
        return launch
    host = node.pool.record.owner
    user = state.users[job.owner if job else host]
    account = unix_accounts.tie(state, user.id, node.machine)
    is_guest = account != unix_accounts.tie(state, host, node.machine)
    return replace(
        launch,
        unix_user=account,
        is_confined=user.is_confined,
        shared=layout.guest_directory(user.id) if is_guest else layout.SHARED,
        # With a pool's passwords, a task could pull any image that they open.
        registries=launch.registries if user.id == host or user.is_admin else (),
    )


def _intercept_credential(state: State, spec: CommandSpec, node: Node, job: Job | None) -> str:
    if not (spec.intercepted or (job.spec if job else node.pool.spec).intercepted):
        return ""
    scope = identity.holder_scope(job.key) if job else identity.holder_scope(pool_key=node.pool.record.key)
    return tokens.mint(state.users[(job or node.pool).record.owner].token_secret, scope)


def _log_name(order: OrderRecord, job: Job, try_number: int) -> LogName:
    if not order.task:
        return LogName(job.key, 0, order.key, f"{order.kind}.{order.node_id}")
    task = job.tasks[order.task]
    return LogName(job.key, task.key, try_number, str(order.rank) if task.gang else "")


def _with_run_settings(state: State, launch: Launch, order: OrderRecord, job: Job, spec: CommandSpec) -> Launch:
    run = job.spec.run
    assert run is not None
    if run.cwd is not None and _PREPARED_FILES in launch.directory_variables:
        del launch.directory_variables[_PREPARED_FILES]
        launch.environment[_PREPARED_FILES] = run.cwd
    # Of a gang, only the first member has the terminal.
    private, outputs, terminal = None, None, run.terminal if order.task and not order.rank else None
    if run.cwd is None and isinstance(spec, TaskSpec):
        has_inputs = bool(run.outputs and spec.depends_on)
        private = replace(private_directory(job, job.tasks[order.task]), has_inputs=has_inputs)
        # A parcel can only be a task's first outputs, and output files must go before the directory is tidied.
        is_first = job.may_skip_collecting(job.tasks[order.task]) and not (private.is_stored or private.generation)
        outputs = run.outputs if order.kind is OrderKind.TASK and is_first and not spec.output_files else None
    node = state.nodes[order.node_id]
    check = run.submitter.check_of(node.machine.record.host_id) if run.cwd and run.submitter else None
    return replace(
        launch,
        cwd=run.cwd or "",
        # With one machine there is none to turn to, so a folder that is gone fails its tasks.
        cwd_inode=(check.inode if check and state.settings.is_cluster else None) or "",
        private=private,
        outputs=outputs,
        inherited=environments.inherited(state, job, spec, node),
        real_home=not run.clean_env,
        umask=run.umask,
        terminal=terminal,
        environment=terminal.variables | launch.environment if terminal else launch.environment,
        grace=parse_duration(run.grace_period) if order.task else None,
    )


def _spec_of(state: State, order: OrderRecord, node: Node, job: Job | None) -> CommandSpec:
    spec: CommandSpec | None
    if job is None:
        spec = node.record.start_task
    elif order.task:
        spec = state.unit_of_work.task_spec(order.task)
    else:
        spec = job.spec.job_preparation_task if order.kind is OrderKind.PREPARATION else job.spec.job_release_task
    assert spec is not None
    return spec


def _preparation_directory(order: OrderRecord, job: Job | None) -> str:
    if job is None or job.spec.job_preparation_task is None or order.kind is OrderKind.PREPARATION:
        return ""
    return layout.task_directory(job.spec.id, job.spec.job_preparation_task.id)

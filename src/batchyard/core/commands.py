"""Turns an order into the command that an agent needs to carry it out."""

from collections.abc import Iterable, Iterator
from functools import cache, partial

from msgspec.structs import replace

from batchyard.core import applications, environments
from batchyard.core.attempts import Attempt
from batchyard.core.entities import Job, Node
from batchyard.core.state import State
from batchyard.model import layout, tokens
from batchyard.model.fields import Elevation, split_command_line
from batchyard.model.messages import Boot, Clear, Command, FindPorts, Launch, Probe, Standby, Upload
from batchyard.model.processes import CommandSpec
from batchyard.model.records import GangPhase, OrderKind, OrderRecord
from batchyard.model.tasks import TaskSpec
from batchyard.model.times import parse_duration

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
    launch = _launch(state, order, spec, spec.command_line, environments.for_process(order, spec, node, job))
    if order.run is not None:
        assert isinstance(spec, TaskSpec)
        return Upload(order=order.key, launch=launch, files=spec.outputs_due(succeeded=order.run.failure is None))
    return Standby(lane=order.job, launch=launch) if order.standby else launch


def commands_for(state: State, orders: Iterable[OrderRecord]) -> Iterator[Command]:
    attempt_of = cache(partial(Attempt.of, state))
    for order in orders:
        yield command_for(state, order, attempt_of(order.task) if order.kind in _GANG_WORK else None)


def _gang_command(attempt: Attempt, order: OrderRecord) -> Command:
    if order.kind is OrderKind.MEMBER:
        return _member_launch(attempt, order)
    if order.kind is OrderKind.MEMBER_UPLOAD:
        files = attempt.spec.outputs_due(succeeded=attempt.record.succeeded)
        prefix = f"member-{order.rank}/" if order.rank else ""
        return Upload(order=order.key, launch=_member_launch(attempt, order), files=files, prefix=prefix)
    ranks = attempt.ranks_by_node[attempt.state.nodes[order.node_id]]
    if order.kind is OrderKind.PROBE:
        return Probe(order=order.key, node_id=order.node_id, directories=list(map(attempt.member_directory, ranks)))
    if order.kind is OrderKind.PORTS:
        # The first node's last port is the coordination service's.
        count = len(ranks) + (0 in ranks and attempt.spec.gang is not None)
        return FindPorts(order=order.key, node_id=order.node_id, directory=order.directory, count=count)
    return Launch(
        order=order.key,
        node_id=order.node_id,
        directory=order.directory,
        arguments=[],
        environment={},
        directory_variables={},
        briefing=attempt.briefing,
    )


def _member_launch(attempt: Attempt, order: OrderRecord) -> Launch:
    gang, instances = attempt.spec.gang, attempt.spec.multi_instance_settings
    command_line = attempt.parts[order.rank].command_line
    coordinates = instances is not None and attempt.record.phase is GangPhase.COORDINATING
    if instances is not None and coordinates:
        command_line = instances.coordination_command_line
    launch = _launch(attempt.state, order, attempt.spec, command_line, environments.for_member(attempt, order))
    gets_files = instances is None or (coordinates and order.rank == 0)
    return replace(
        launch,
        directory_variables={**launch.directory_variables, "AZ_BATCH_TASK_SHARED_DIR": attempt.directory},
        resource_files=launch.resource_files if gets_files else (),
        working_files=launch.working_files if instances is None or coordinates else "",
        common_files=instances.common_resource_files if instances and coordinates else (),
        retry=attempt.record.retry,
        may_linger=coordinates,
        resumes=instances is not None and not coordinates,
        grace=parse_duration(gang.grace_period) if gang else 0,
        needs_tools=gang is not None,
        quotes_stdout=gang is not None,
    )


def _launch(
    state: State, order: OrderRecord, spec: CommandSpec, command_line: str, environment: dict[str, str]
) -> Launch:
    node, job = state.nodes[order.node_id], state.jobs_by_key.get(order.job)
    packages, lane = node.record.packages, None
    if job is not None and isinstance(spec, TaskSpec):
        packages += applications.resolve(state, spec.application_package_references)
        if spec.authentication_token_settings is not None:
            environment["AZ_BATCH_AUTHENTICATION_TOKEN"] = tokens.mint(
                state.settings.token_secret, tokens.job_scope(job.key)
            )
        # Its slot can go straight to the next task only if the core has nothing to do at its end.
        is_plain = order.kind is OrderKind.TASK and order.slots == 1 and not order.gpus and not spec.output_files
        lane = job.key if is_plain and order.task != job.record.manager else None
    shipped = applications.resolve(state, (job.spec.working_files,)) if job and job.spec.working_files else ()
    user = spec.user_identity.auto_user
    return Launch(
        order=order.key,
        node_id=order.node_id,
        directory=order.directory,
        arguments=split_command_line(command_line),
        environment=environment,
        directory_variables=_directory_variables(order, job) | {each.variable: each.directory for each in packages},
        retry=order.retry,
        may_linger=order.kind in _MAY_LINGER,
        lane=lane,
        resource_files=spec.resource_files,
        packages=packages[len(node.record.packages) :] + shipped,
        working_files=shipped[0].directory if shipped else "",
        container=spec.container_settings,
        registries=node.pool.spec.containers.container_registries if spec.container_settings else (),
        elevated=user.elevation_level is Elevation.ADMIN
        if user
        else node.pool.spec.is_admin(spec.user_identity.username),
    )


def _spec_of(state: State, order: OrderRecord, node: Node, job: Job | None) -> CommandSpec:
    spec: CommandSpec | None
    if job is None:
        spec = node.record.start_task
    elif order.task:
        spec = state.ledger.task_spec(order.task)
    else:
        spec = job.spec.job_preparation_task if order.kind is OrderKind.PREPARATION else job.spec.job_release_task
    assert spec is not None
    return spec


def _directory_variables(order: OrderRecord, job: Job | None) -> dict[str, str]:
    if job is None or job.spec.job_preparation_task is None or order.kind is OrderKind.PREPARATION:
        return {}
    directory = layout.task_directory(job.spec.id, job.spec.job_preparation_task.id)
    return {"AZ_BATCH_JOB_PREP_DIR": directory, "AZ_BATCH_JOB_PREP_WORKING_DIR": f"{directory}/{layout.WORKING}"}

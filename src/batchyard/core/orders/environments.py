"""The variables that the core gives a process. The agent adds those that name directories."""

from collections.abc import Iterable
from itertools import chain

from batchyard.core.account import unix_accounts
from batchyard.core.orders.gang_attempt import Attempt
from batchyard.core.state import State
from batchyard.core.state.compute import Node
from batchyard.core.state.work import Job
from batchyard.model import tokens
from batchyard.model.protocol.messages import Launch
from batchyard.model.records import OrderKind, OrderRecord
from batchyard.model.specs.fields import AutoUser, Elevation, EnvironmentSetting, UserIdentity
from batchyard.model.specs.processes import CommandSpec
from batchyard.model.threads import THREAD_VARIABLES, THREADS_MARK
from batchyard.training.environment import (
    USE_CPU,
    member_defaults,
    member_environment,
    shared_gpu_variables,
    wants_cpus,
)
from batchyard.training.launchers import is_standalone

_DEVICE_VARIABLES = ("CUDA_VISIBLE_DEVICES", "HIP_VISIBLE_DEVICES", "ROCR_VISIBLE_DEVICES")


def inherited(state: State, job: Job, spec: CommandSpec, node: Node) -> dict[str, str] | None:
    """Only for a machine that has passed the submitter's check. A container keeps its image's variables."""
    submitter, machine = job.spec.run.submitter if job.spec.run else None, node.machine.record
    if submitter is None or spec.container_settings is not None:
        return None
    check = submitter.check_of(machine.host_id)
    task_user = unix_accounts.task_user(state, job.owner, node.machine)
    if check is None or not check.inode or submitter.other_user(task_user, machine.uid):
        return None
    return state.secrets_of(job).inherited_by_name or None


def for_process(
    state: State, order: OrderRecord, spec: CommandSpec, defaults: dict[str, str] | None = None
) -> dict[str, str]:
    node, job = state.nodes[order.node_id], state.jobs_by_key.get(order.job)
    if job is not None and order.kind is OrderKind.TASK:
        defaults = _threads(state, job, spec, node, order.slots)
    variables = _for_job(state, job, spec, node, defaults or {}) if job else {}
    variables |= _settings(spec.environment_settings) | _place(spec, node)
    if job is not None:
        variables["AZ_BATCH_JOB_ID"] = job.spec.id
        variables["AZ_BATCH_TASK_ID"] = order.directory.rpartition("/")[2]
    if order.kind is OrderKind.TASK:
        _show_gpus(variables, node, order.gpus)
        variables |= _as_owner(state, job, order, [node]) if job else {}
    return variables


def _as_owner(state: State, job: Job, order: OrderRecord, nodes: Iterable[Node]) -> dict[str, str]:
    """What a task needs in order to manage jobs, its own included."""
    if job.spec.run is None or not job.spec.run.acts_as_owner:
        return {}
    storage = state.settings.agents.storage
    grant = tokens.OwnerGrant(job.owner, job.key, job.record.reopened or job.record.created)
    return {
        tokens.TOKEN_VARIABLE: tokens.mint(state.settings.tasks_secret.encode(), grant.scope),
        tokens.AUTHORITY_VARIABLE: storage.certificate if storage else "",
        "BATCHYARD_REQUEUES": str(job.tasks[order.task].requeue_count),
        "BATCHYARD_HOSTS": ",".join(node.machine.record.hostname or node.machine.record.name for node in nodes),
    }


def for_member(attempt: Attempt, order: OrderRecord) -> dict[str, str]:
    node, rank = attempt.state.nodes[order.node_id], order.rank
    part = attempt.parts[rank]
    threads = _threads(
        attempt.state, attempt.job, attempt.spec, node, part.resources.slots, part.role.environment_settings
    )
    defaults = member_defaults(attempt.coordinator_config, rank)
    if is_standalone(part.command_line):
        defaults = {name: value for name, value in defaults.items() if not name.startswith("PET_")}
    variables = {
        **for_process(attempt.state, order, attempt.spec, defaults | threads),
        **_settings(part.role.environment_settings),
        **_place(attempt.spec, node),
        "AZ_BATCH_JOB_ID": attempt.job.spec.id,
        "AZ_BATCH_TASK_ID": attempt.task.id,
        **member_environment(attempt.coordinator_config, rank),
        **_as_owner(attempt.state, attempt.job, order, (attempt.state.nodes[each.node_id] for each in attempt.members)),
    }
    if attempt.spec.multi_instance_settings is not None:
        variables |= _instances(attempt, rank)
    visible, own = attempt.visible_gpus(rank), attempt.members[rank].gpus
    _show_gpus(variables, node, visible)
    return shared_gpu_variables(visible, own[0]) | variables if len(visible) > len(own) else variables


def may_need_cpus(attempt: Attempt, launch: Launch) -> bool:
    """Not if the user has named devices that Batchyard does not hand out, unless they ask for CPUs too."""
    theirs = (launch.inherited or {}) | launch.environment
    has_devices = any(theirs.get(name) not in (None, "", "-1") for name in _DEVICE_VARIABLES)
    return wants_cpus(attempt.coordinator_config) and (USE_CPU in theirs or not has_devices)


def _for_job(state: State, job: Job, spec: CommandSpec, node: Node, defaults: dict[str, str]) -> dict[str, str]:
    if job.spec.run is not None:
        # A buffer would hold output back, and lose it when the task is stopped.
        defaults = {"PYTHONUNBUFFERED": "1"} | defaults
        theirs = inherited(state, job, spec, node) or {}
        defaults = {name: value for name, value in defaults.items() if name not in theirs}
    return defaults | _settings(job.spec.common_environment_settings) | _settings(state.secrets_of(job).variables)


def _threads(
    state: State, job: Job, spec: CommandSpec, node: Node, cores: int, of_role: tuple[EnvironmentSetting, ...] = ()
) -> dict[str, str]:
    """A user who sets OMP_NUM_THREADS means it for the BLAS libraries too, which their own variables would overrule."""
    if job.spec.run is None or not job.spec.run.limit_threads:
        return {}
    secrets = state.secrets_of(job)
    theirs = job.spec.common_environment_settings, secrets.variables, spec.environment_settings, of_role
    inherits = inherited(state, job, spec, node) or ()
    if THREAD_VARIABLES[0] in inherits or any(setting.name == THREAD_VARIABLES[0] for setting in chain(*theirs)):
        return {}
    return dict.fromkeys((*THREAD_VARIABLES, THREADS_MARK), str(cores))


def _settings(settings: tuple[EnvironmentSetting, ...]) -> dict[str, str]:
    return {setting.name: setting.value or "" for setting in settings}


def _place(spec: CommandSpec, node: Node) -> dict[str, str]:
    return {
        "AZ_BATCH_POOL_ID": node.pool.spec.id,
        "AZ_BATCH_NODE_ID": node.id,
        "AZ_BATCH_NODE_IS_DEDICATED": "true" if node.record.dedicated else "false",
        "AZ_BATCH_TASK_USER_IDENTITY": _identity_name(spec.user_identity),
    }


def _identity_name(identity: UserIdentity) -> str:
    user = identity.auto_user or AutoUser()
    level = "Admin" if user.elevation_level is Elevation.ADMIN else "NonAdmin"
    return identity.username or user.scope.capitalize() + level


def _instances(attempt: Attempt, rank: int) -> dict[str, str]:
    hosts, cores = [member.address for member in attempt.members], attempt.spec.required_slots
    return {
        "AZ_BATCH_NODE_LIST": ";".join(hosts),
        "AZ_BATCH_HOST_LIST": ",".join(hosts),
        "AZ_BATCH_MASTER_NODE": attempt.coordinator_config.peers[0].address,
        "AZ_BATCH_IS_CURRENT_NODE_MASTER": "true" if rank == 0 else "false",
        "CCP_NODES": " ".join([str(len(hosts)), *(f"{host} {cores}" for host in hosts)]),
    }


def _show_gpus(variables: dict[str, str], node: Node, gpus: tuple[str, ...]) -> None:
    if gpus:
        # Without the order, CUDA would number the devices by speed, and not as nvidia-smi does.
        variables.update(CUDA_VISIBLE_DEVICES=",".join(gpus), CUDA_DEVICE_ORDER="PCI_BUS_ID")
    elif node.machine.record.gpus:
        variables.setdefault("CUDA_VISIBLE_DEVICES", "")

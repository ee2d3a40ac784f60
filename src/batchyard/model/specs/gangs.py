"""What clients write about gangs and multi-instance tasks."""

import re
from collections import Counter
from enum import StrEnum
from typing import Annotated, NamedTuple

from batchyard.model.errors import PropertyError
from batchyard.model.resources import Resources
from batchyard.model.specs.amounts import Gpus, Memory
from batchyard.model.specs.fields import CommandLine, EnvironmentSetting, TimeLimit, at_most, between, duration
from batchyard.model.specs.files import ResourceFile
from batchyard.model.specs.wire import Check, Spec
from batchyard.model.times import DAY

# Every member's environment holds the whole cluster map, and Linux takes no variable of over 128 KiB.
MOST_MEMBERS = 1024
MOST_ROLES = 32
# The role of a multi-instance task's members.
INSTANCE = "instance"

_ROLE_NAME = re.compile(r"[A-Za-z0-9_-]{1,64}")
_TENSORFLOW_ROLES = {"chief": 1, "worker": MOST_MEMBERS, "ps": MOST_MEMBERS, "evaluator": 1}


def check_role_name(text: str) -> str:
    if not _ROLE_NAME.fullmatch(text):
        raise ValueError("a role's name is 1 to 64 letters, digits, hyphens and underscores")
    return text


def member_name(role: str, index: int) -> str:
    return f"/job:{role}/task:{index}"


Slots = Annotated[int, between(1, 2**31 - 1)]


class Framework(StrEnum):
    NONE = "none"
    TENSORFLOW = "tensorflow"
    JAX = "jax"
    PYTORCH = "pytorch"


class Coordination(StrEnum):
    HOSTED = "hosted"
    FRAMEWORK = "framework"


class Role(Spec, frozen=True, kw_only=True):
    """What a role leaves out, it takes from its task."""

    name: Annotated[str, Check(check_role_name)]
    num_tasks: Annotated[int, between(1, MOST_MEMBERS)]
    required_slots: Slots | None = None
    memory: Memory | None = None
    gpus: Gpus | None = None
    command_line: CommandLine | None = None
    environment_settings: tuple[EnvironmentSetting, ...] = ()
    background: bool | None = None


class GangSpec(Spec, frozen=True, kw_only=True):
    roles: Annotated[tuple[Role, ...], at_most(MOST_ROLES)]
    framework: Framework = Framework.NONE
    coordination: Coordination | None = None
    stall_timeout: TimeLimit | None = None
    startup_timeout: TimeLimit = "PT5M"
    grace_period: Annotated[str, duration(longest=DAY)] = "PT10S"
    # With more members than its pool has slots, it takes them all and the members share them.
    oversubscribe: bool = False
    # The members are shared evenly among exactly so many nodes, with consecutive ranks together.
    nodes: Annotated[int, between(1, MOST_MEMBERS)] | None = None
    # Whether the members on a node have one working directory. Only a job with `run` settings can ask for that.
    shared_directory: bool = False

    @property
    def is_hosted(self) -> bool:
        """Whether the framework is pointed at our coordination service, which runs either way."""
        # TensorFlow takes the first ps for its leader, so a real one leaves no place for ours.
        if self.framework is Framework.TENSORFLOW and any(role.name == "ps" for role in self.roles):
            return False
        if self.coordination is None:
            return self.framework is not Framework.TENSORFLOW
        return self.coordination is Coordination.HOSTED

    def is_background(self, role: Role) -> bool:
        if role.background is not None:
            return role.background
        if self.framework is not Framework.TENSORFLOW:
            return False
        # Under ParameterServerStrategy the chief runs the program, and workers only serve it, for ever.
        is_led = any(each.name == "chief" and not each.background for each in self.roles)
        has_servers = any(each.name == "ps" for each in self.roles)
        return role.name == "ps" or (role.name == "worker" and is_led and has_servers)

    def check(self) -> None:
        if not self.roles:
            raise PropertyError("roles", "a gang needs at least one role")
        seen = Counter[str]()
        for position, role in enumerate(self.roles):
            seen[role.name] += 1
            if seen[role.name] > 1:
                raise PropertyError(("roles", position, "name"), f"the role {role.name} is listed twice", role.name)
        if (size := sum(role.num_tasks for role in self.roles)) > MOST_MEMBERS:
            raise PropertyError("roles", f"a gang may have {MOST_MEMBERS} members, and this one has {size}")
        if self.nodes is not None and self.nodes > size:
            raise PropertyError("nodes", f"each node needs a member, and the gang has only {size}", self.nodes)
        if self.framework is Framework.TENSORFLOW:
            self._check_for_tensorflow()
        if all(map(self.is_background, self.roles)):
            raise PropertyError("roles", "every role is background, so the gang would have nothing to wait for")

    def _check_for_tensorflow(self) -> None:
        for position, role in enumerate(self.roles):
            if role.name not in _TENSORFLOW_ROLES:
                problem = f"TensorFlow has no role {role.name}; it knows {', '.join(_TENSORFLOW_ROLES)}"
                raise PropertyError(("roles", position, "name"), problem, role.name)
            if role.num_tasks > _TENSORFLOW_ROLES[role.name]:
                problem = f"TensorFlow allows only one {role.name}"
                raise PropertyError(("roles", position, "numTasks"), problem, role.num_tasks)
        if not any(role.name in ("chief", "worker") for role in self.roles):
            raise PropertyError("roles", "TensorFlow needs a chief or a worker")


class MultiInstanceSettings(Spec, frozen=True, kw_only=True):
    coordination_command_line: CommandLine
    number_of_instances: Annotated[int, between(1, MOST_MEMBERS)] = 1
    common_resource_files: tuple[ResourceFile, ...] = ()


class Part(NamedTuple):
    """What one member is to be, with its task's defaults filled in."""

    role: Role
    role_index: int
    resources: Resources
    command_line: str
    background: bool

    @property
    def name(self) -> str:
        return member_name(self.role.name, self.role_index)

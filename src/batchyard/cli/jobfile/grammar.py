"""The shape of a whole job file, derived from the model's types so that the two cannot differ."""

from dataclasses import replace
from enum import StrEnum
from typing import Any, get_args

from batchyard.cli.jobfile import shapes
from batchyard.cli.jobfile.axes import Axes
from batchyard.cli.jobfile.shapes import ANYTHING, ListOf, ObjectOf, Schema, Shape, Text
from batchyard.model.specs.containers import ContainerConfiguration, ContainerSettings
from batchyard.model.specs.fields import CommandLineOrEmpty, EnvironmentSetting, MetadataItem
from batchyard.model.specs.jobs import AutoPool, JobSpec
from batchyard.model.specs.pools import PoolSpec
from batchyard.model.specs.tasks import Dependencies, TaskSpec
from batchyard.model.specs.wire import Check, Compiler, Spec

_SCALARS: dict[object, Shape] = {
    str: Text(),
    int: shapes.Integer(),
    int | float: shapes.Number(),
    bool: shapes.Flag(),
    Any: ANYTHING,
}
_COMMAND_CHECK = get_args(CommandLineOrEmpty)[-1]
# Required by the API, and filled in when a file leaves them out.
_DEFAULTED: dict[type[Spec], set[str]] = {
    PoolSpec: {"id"},
    JobSpec: {"id", "poolInfo"},
    TaskSpec: {"id"},
    AutoPool: {"poolLifetimeOption"},
}
# `run` fills these in from the keys at the top of the file.
_SET_BY_RUN = {"run", "secrets"}
_DESCRIPTIONS = {
    "cwd": "A folder, relative to this file, in which all commands run in place. Nothing is copied or deleted.",
    "ship": "Paths, relative to this file, that are shipped although they hold credentials or git ignores them.",
    "cleanEnv": "Gives the tasks a fresh environment instead of the submitter's.",
    "image": "The container image of every task, preparation and release that names no other.",
    "grace": "The time from SIGTERM to SIGKILL when a task is stopped. The default is 30s.",
    "after": "The ids of the jobs that must succeed before this one starts.",
    "afterAny": "The ids of the jobs that must end, however they do, before this one starts.",
    "notify": "A URL to which the server posts the job's result.",
    "requiredSlots": "The cores that it takes; on a pool of your own, the slots.",
    "memory": "The memory that is reserved and enforced, such as 16G. With 2G-16G, it doubles whenever it runs out.",
    "gpus": "The GPUs that it takes, or a share of one such as 0.5.",
    "files": "A folder, relative to this file, whose contents appear in each task's working directory.",
    "outputs": "Patterns of files in each task's working directory that are brought back.",
    "pool": "The nodes to run on. Left out, the job queues for the pool default.",
    "job": "Settings for all tasks, and the preparation, release and manager tasks.",
    "tasks": "The commands to run.",
    "sweep": "Repeats the task for every combination of these values, with each in place of its {name}.",
    "commandLine": "The program and its arguments, as a line or a list. No shell reads it; for one, use sh -c.",
    "dependsOn": "The ids of the tasks or sweeps that must succeed first.",
    "environmentSettings": "Environment variables.",
    "gang": "Processes that start together and fail as one, as for distributed training.",
    "jobPreparationTask": "Runs once on each node, before the first of the job's tasks there.",
    "jobReleaseTask": "Runs on each prepared node when the job ends.",
}


class _ShapeCompiler(Compiler[Shape]):
    def scalar(self, kind: object) -> Shape:
        return _SCALARS[kind]

    def checked(self, inner: Shape, checks: tuple[Check, ...]) -> Shape:
        if any(check.is_duration for check in checks):
            return shapes.Duration()
        return shapes.Command() if _COMMAND_CHECK in checks else inner

    def list_of(self, kind: object, item: Shape) -> Shape:
        return shapes.Pairs(item) if kind in (EnvironmentSetting, MetadataItem) else ListOf(item)

    def enum(self, kind: type[StrEnum]) -> Shape:
        return shapes.OneOf(tuple(map(str, kind)))

    def spec(self, kind: type[Spec], fields: dict[str, Shape], required: list[str]) -> Shape:
        if "virtualMachineConfiguration" in fields:
            # These two are opaque, but for the keys that have an effect here.
            machine = {"containerConfiguration": self.compile(ContainerConfiguration)}
            user: dict[str, Shape] = {"name": Text(), "elevationLevel": Text()}
            fields["virtualMachineConfiguration"] = ObjectOf("MachineConfiguration", machine, is_open=True)
            fields["userAccounts"] = ListOf(ObjectOf("UserAccount", user, is_open=True))
        if kind is ContainerSettings:
            fields["containerRunOptions"] = shapes.Arguments()
        if kind is JobSpec:
            fields = {key: shape for key, shape in fields.items() if key not in _SET_BY_RUN}
        if kind is TaskSpec:
            fields["sweep"] = Axes()
        shape = ObjectOf(
            kind.__name__,
            fields,
            required=tuple(key for key in required if key not in _DEFAULTED.get(kind, ())),
            passed=kind.ignored | kind.refused,
            shorthand="taskIds" if kind is Dependencies else None,
        )
        return _described(shape)


def _described(shape: ObjectOf) -> ObjectOf:
    return replace(shape, descriptions={key: text for key, text in _DESCRIPTIONS.items() if key in shape.fields})


_shape_of = _ShapeCompiler().compile

TASK = _shape_of(TaskSpec)
JOB_FILE = _described(
    ObjectOf(
        "JobFile",
        {
            "$schema": Text(),
            "cwd": Text(),
            "files": Text(),
            "ship": ListOf(Text()),
            "outputs": ObjectOf(
                "Outputs", {"patterns": ListOf(Text()), "to": Text()}, ("patterns",), shorthand="patterns"
            ),
            "cleanEnv": shapes.Flag(),
            "image": Text(),
            "grace": shapes.Duration(),
            "after": ListOf(Text()),
            "afterAny": ListOf(Text()),
            "notify": Text(),
            "pool": _shape_of(PoolSpec),
            "job": _shape_of(JobSpec),
            "tasks": ListOf(TASK),
        },
    )
)


def json_schema() -> Schema:
    definitions: Schema = {}
    JOB_FILE.schema(definitions)
    return {
        "$schema": "https://json-schema.org/draft/2020-12/schema",
        "title": "Batchyard job file",
        **definitions.pop(JOB_FILE.name),
        "$defs": dict(sorted(definitions.items())),
    }

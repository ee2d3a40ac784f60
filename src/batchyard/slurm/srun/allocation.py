"""The job that `srun` finds itself in, and what its options ask of that job."""

import json
from collections.abc import Mapping
from contextlib import suppress
from typing import NamedTuple, Self

from batchyard.slurm.errors import SlurmError
from batchyard.slurm.options.parser import Given
from batchyard.slurm.record import VARIABLE, JobRecord
from batchyard.slurm.srun.layout import Layout, Node, Request
from batchyard.slurm.wrapper import ALLOCATION, hostlist


class Allocation(NamedTuple):
    record: JobRecord
    # The SLURM_* variables as the script first had them. Some tools delete those before they call `srun`.
    variables: dict[str, str]
    nodes: list[Node]
    # The node that `srun` is on. Only a task of another step can be on any but the first.
    here: int

    @classmethod
    def of(cls, environ: Mapping[str, str]) -> Self:
        try:
            record, variables = JobRecord.decode(environ[VARIABLE]), json.loads(environ[ALLOCATION])
            hosts = hostlist.expand(variables["SLURM_JOB_NODELIST"])
            shares = zip(hosts, record.tasks_per_node, record.cpus_per_node, record.gpus_per_node, strict=True)
            return cls(record, variables, [Node(*share) for share in shares], int(environ.get("BATCHYARD_RANK", 0)))
        except (LookupError, ValueError, TypeError, AttributeError):
            raise SlurmError(f"{ALLOCATION} or {VARIABLE} has been changed, so the job is not known") from None

    def lay_out(self, given: Given) -> Layout:
        asked = Request(
            nodes=given.get("nodes"),
            ntasks=given.get("ntasks"),
            ntasks_per_node=given.get("ntasks-per-node"),
            cpus_per_task=given.get("cpus-per-task") or _cpus_for_gpus(given),
            gpus_per_task=given.get("gpus-per-task"),
            gpus_per_node=given.get("gpus-per-node", given.get("gres")),
            gpus=given.get("gpus"),
            nodelist=_hosts(given, "nodelist"),
            exclude=_hosts(given, "exclude"),
            relative=given.get("relative", 0),
            is_cyclic=given.get("distribution") == "cyclic",
            is_exact=any(name in given for name in ("exact", "exclusive", "cpus-per-task")),
            overcommit="overcommit" in given or any(node.tasks > node.cpus for node in self.nodes),
        )
        if asked.gpus_per_task is None and asked.gpus_per_node is None and asked.gpus is None:
            asked = asked._replace(gpus_per_task=self.record.gpus_per_task)
        # The job's cores for each task are only a default, which a step of more tasks does without.
        if asked.cpus_per_task is None and self.record.cpus_per_task:
            with suppress(SlurmError):
                return Layout(self.nodes, asked._replace(cpus_per_task=self.record.cpus_per_task))
            asked = asked._replace(cpus_per_task=1)
        return Layout(self.nodes, asked)


def _cpus_for_gpus(given: Given) -> int | None:
    return int(given.get("cpus-per-gpu", 0) * given.get("gpus-per-task", 1)) or None


def _hosts(given: Given, option: str) -> tuple[str, ...]:
    try:
        return tuple(hostlist.expand(given[option])) if option in given else ()
    except ValueError as error:
        raise SlurmError(f"invalid --{option} '{given[option]}': {error}") from None

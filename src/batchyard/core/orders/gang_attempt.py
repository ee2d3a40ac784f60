"""One attempt of a gang, with everything that belongs to it."""

from dataclasses import dataclass
from functools import cached_property

from batchyard.core.state import State
from batchyard.core.state.compute import Node
from batchyard.core.state.gang_state import GangState
from batchyard.core.state.work import Gang, Job
from batchyard.model import layout
from batchyard.model.addresses import join_host_port
from batchyard.model.protocol.coordinator import CoordinatorConfig, GangStatus, Peer
from batchyard.model.records import MemberRecord
from batchyard.model.specs.gangs import Framework, Part
from batchyard.model.specs.tasks import TaskSpec
from batchyard.model.times import parse_duration
from batchyard.training.launchers import is_launcher


@dataclass
class Attempt(GangState):
    """A view that is good for one step. A gang that is abandoned has none."""

    gang: Gang
    job: Job
    spec: TaskSpec

    @classmethod
    def of(cls, state: State, task_key: int) -> "Attempt":
        gang = state.gangs[task_key]
        job = state.jobs_by_key[gang.job]
        return cls(state, job.tasks[task_key], gang, job, state.unit_of_work.task_spec(task_key))

    @property
    def directory(self) -> str:
        return layout.task_directory(self.job.spec.id, self.task.id)

    @property
    def parts(self) -> list[Part]:
        if not self.gang.parts:
            # A role's memory may have been raised since its spec was written.
            sized = zip(self.spec.parts(), self.record.resources_by_rank, strict=True)
            self.gang.parts = [part._replace(resources=resources) for part, resources in sized]
        return self.gang.parts

    @cached_property
    def ranks_by_node(self) -> dict[Node, list[int]]:
        ranks: dict[Node, list[int]] = {}
        for allocation in self.gang.allocations.values():
            ranks.setdefault(self.state.nodes[allocation.node_id], []).append(allocation.rank)
        return ranks

    @cached_property
    def coordinator_config(self) -> CoordinatorConfig:
        spec, first = self.spec.gang, self.members[0]
        return CoordinatorConfig(
            address=join_host_port(first.address, self.record.coordinator_port) if spec else "",
            attempt=self.record.attempt,
            run_id=f"{self.job.spec.id}.{self.task.id}",
            max_retries=self.spec.constraints.max_task_retry_count or 0,
            framework=spec.framework if spec else Framework.NONE,
            hosted=spec is not None and spec.is_hosted,
            startup_timeout=parse_duration(spec.startup_timeout) if spec else 0,
            peers=tuple(map(self._peer, self.parts, self.members)),
        )

    @property
    def is_preempted(self) -> bool:
        """Whether its stop is a planned one, with all its members there to save their work."""
        record = self.record
        return not (self.is_live or record.succeeded or record.verdict or record.lost is not None)

    def stops_last(self, rank: int) -> bool:
        """Whether the others may need this member in order to save, as a chief needs its parameter servers."""
        # In PyTorch and JAX every member is a rank, and takes part in a collective save.
        is_server = self.spec.gang is not None and self.spec.gang.framework in (Framework.NONE, Framework.TENSORFLOW)
        return is_server and self.parts[rank].background

    @cached_property
    def directory_ranks(self) -> tuple[int, ...]:
        """The lowest rank in each of its private directories."""
        return tuple(sorted({self.directory_rank(rank) for rank in range(len(self.members))}))

    @cached_property
    def directory_ranks_by_machine(self) -> dict[str, tuple[int, ...]]:
        ranks: dict[str, list[int]] = {}
        for rank in self.directory_ranks:
            ranks.setdefault(self.state.nodes[self.members[rank].node_id].record.machine, []).append(rank)
        return {machine: tuple(each) for machine, each in ranks.items()}

    def directory_rank(self, rank: int) -> int:
        if self.spec.gang is None or not self.spec.gang.shared_directory:
            return rank
        return self.ranks_by_node[self.state.nodes[self.members[rank].node_id]][0]

    def gang_status(self) -> GangStatus:
        record = self.record
        runs = enumerate(member.execution for member in self.members)
        failure = record.verdict.message if record.verdict else None
        if failure is None and record.lost is not None:
            failure = f"{self.describe(record.lost)} was lost with its node."
        return GangStatus(
            ended={rank: run.exit_code for rank, run in runs if run is not None and run.end_time is not None},
            failure=failure,
            culprit=record.lost if record.culprit is None else record.culprit,
            preempted=self.is_preempted,
        )

    def visible_gpus(self, rank: int) -> tuple[str, ...]:
        """In the order of the local ranks."""
        peers = self.coordinator_config.peers
        if not (group := peers[rank].gpu_group):
            return self.members[rank].gpus
        return tuple(each.gpus[0] for each, peer in zip(self.members, peers, strict=True) if peer.gpu_group == group)

    def describe(self, rank: int) -> str:
        return f"{self.parts[rank].name} (rank {rank}, on {self.members[rank].node_id})"

    def member_directory(self, rank: int) -> str:
        return layout.member_directory(self.job.spec.id, self.task.id, rank)

    def _peer(self, part: Part, member: MemberRecord) -> Peer:
        return Peer(
            role=part.role.name,
            index=part.role_index,
            node_id=member.node_id,
            address=join_host_port(member.address, member.port),
            gpus=len(member.gpus),
            gpu_group=self._gpu_group(part, member),
            background=part.background,
        )

    def _gpu_group(self, part: Part, member: MemberRecord) -> str:
        gang = self.spec.gang
        if gang is None or gang.framework is not Framework.PYTORCH:
            return ""
        if part.resources.gpus != 1 or is_launcher(part.command_line):
            return ""
        # Scripts leave it to local rank 0 to fill a directory that they share, so each directory needs one.
        return member.node_id if gang.shared_directory else self.state.nodes[member.node_id].record.machine

"""A gang's phases, and every change to its record.

A gang has no phase while it holds no resources. Placement gives it all its allocations at once, and it is `preparing`
until job preparation has ended on all its nodes. An attempt then begins by finding ports. A multi-instance task runs
its coordination commands next, and any other gang goes straight to `running`. Up to here the attempt is live: how it
will end is still open.

A failure leads to `warning`, in which the members hear of it and may exit by themselves. Success, or a stop from
outside, skips that. Whatever still runs is stopped, and each node is swept of what the members left behind. Only then,
with every process gone, is the gang tried again in the same allocations, or its files are uploaded, or it lets go.

Only this module writes a GangRecord or a MemberRecord, and each change saves the task. The modules of `gangs` decide
what happens, and call the method for it here.
"""

from collections.abc import Iterable
from dataclasses import dataclass

from batchyard.core.state.state import State
from batchyard.model.records import (
    BarrierRecord,
    BarrierState,
    ErrorReport,
    Execution,
    Failure,
    GangPhase,
    GangRecord,
    LastOutput,
    MemberRecord,
    Need,
    TaskRecord,
)
from batchyard.model.stacks import StackGroup, Stacks
from batchyard.model.times import Instant, Ticks

_ENDINGS = {GangPhase.WARNING, GangPhase.STOPPING}
TRANSITIONS: dict[GangPhase | None, set[GangPhase | None]] = {
    None: {GangPhase.PREPARING},
    GangPhase.PREPARING: {GangPhase.FINDING_PORTS, None},
    GangPhase.FINDING_PORTS: {GangPhase.COORDINATING, GangPhase.RUNNING, *_ENDINGS},
    GangPhase.COORDINATING: {GangPhase.RUNNING, *_ENDINGS},
    GangPhase.RUNNING: {*_ENDINGS},
    GangPhase.WARNING: {GangPhase.STOPPING},
    GangPhase.STOPPING: {GangPhase.SWEEPING},
    GangPhase.SWEEPING: {GangPhase.PREPARING, GangPhase.UPLOADING, None},
    # Output files go first, and then the private directories.
    GangPhase.UPLOADING: {GangPhase.UPLOADING, None},
}
_LIVE = frozenset({GangPhase.FINDING_PORTS, GangPhase.COORDINATING, GangPhase.RUNNING})


@dataclass
class GangState:
    state: State
    task: TaskRecord

    @property
    def record(self) -> GangRecord:
        assert self.task.gang is not None
        return self.task.gang

    @property
    def members(self) -> tuple[MemberRecord, ...]:
        return self.record.members

    @property
    def is_live(self) -> bool:
        return self.record.phase in _LIVE

    def save(self) -> None:
        self.state.unit_of_work.save(self.task)

    # Phases

    def enter(self, phase: GangPhase | None) -> None:
        record = self.record
        assert phase in TRANSITIONS[record.phase], f"gang {self.task.id} cannot go from {record.phase} to {phase}"
        record.phase = phase
        self.save()

    def prepare(self, members: Iterable[MemberRecord], *, retry: bool, previous_failure: Failure | None) -> None:
        self.enter(GangPhase.PREPARING)
        self._start_afresh()
        record = self.record
        record.members, record.retry, record.previous_failure = tuple(members), retry, previous_failure

    def begin_attempt(self) -> None:
        self.enter(GangPhase.FINDING_PORTS)
        self.record.attempt += 1

    def warn(self, until: Instant) -> None:
        self.enter(GangPhase.WARNING)
        self.record.due = until

    def end(self) -> None:
        """Its task has completed. This is outside the table, as a job that is ended by force cuts any phase short."""
        self.record.phase = None
        self.save()

    def forget_attempt(self) -> None:
        """Its task goes back to the queue."""
        assert self.record.phase is None, f"gang {self.task.id} still holds its allocations"
        self._start_afresh()

    def resize(self, needs: tuple[Need, ...]) -> None:
        """For its next placement."""
        self.record.needs = needs
        self.save()

    # What members and nodes report

    def note_ports(self, by_rank: Iterable[tuple[int, int]], coordinator: int | None) -> None:
        for rank, port in by_rank:
            self.members[rank].port = port
        if coordinator is not None:
            self.record.coordinator_port = coordinator
        self.save()

    def note_launch(self, rank: int) -> None:
        """An instance's second command goes on with the execution of its first."""
        member = self.members[rank]
        member.execution = member.execution or Execution(start_time=self.state.now)
        self.save()

    def note_error_report(self, error_report: ErrorReport) -> None:
        self.record.error_report = error_report
        self.save()

    def note_barriers(self, barriers: tuple[BarrierRecord, ...]) -> None:
        self.record.barriers = barriers
        if self.is_live:
            self.record.open_barriers = tuple(each.number for each in barriers if each.state is BarrierState.WAITING)
        self.save()

    def begin_collecting(self) -> None:
        self.record.collected = True
        self.save()

    def note_upload(self, failure: Failure | None) -> None:
        """The first failure is kept."""
        self.record.upload_failure = self.record.upload_failure or failure
        self.save()

    # Probes for a stall

    def schedule_probe(self, due: Instant) -> None:
        self.record.due, self.record.quiet = due, None
        self.forget_stacks()

    def begin_probe(self) -> None:
        self.record.due = None
        self.save()

    def note_probe(self, by_rank: Iterable[tuple[int, LastOutput]], quiet: Ticks) -> None:
        """The shortest silence that any node has found is kept."""
        record = self.record
        for rank, output in by_rank:
            record.members[rank].last_output = output
        record.quiet = quiet if record.quiet is None else min(quiet, record.quiet)
        self.save()

    def note_stacks(self, by_rank: Iterable[tuple[int, Stacks]]) -> None:
        for rank, stacks in by_rank:
            self.members[rank].stacks = stacks
        self.save()

    def forget_stacks(self) -> None:
        """They are large, and the record is stored whole at each member's end."""
        for member in self.members:
            member.stacks = None
        self.save()

    def note_stall(self, stacks: tuple[StackGroup, ...]) -> None:
        self.record.stacks = stacks
        self.save()

    # How the attempt ends

    def suspect(self, rank: int) -> None:
        record = self.record
        if not record.suspects:
            record.suspected = self.state.now
        record.suspects += (rank,)
        self.save()

    def fail(self, verdict: Failure, culprit: int | None = None) -> None:
        self.record.verdict = verdict
        if culprit is not None:
            self.record.culprit = culprit
        self.save()

    def lose(self, rank: int, host: str) -> None:
        """The first member to go down with its node is kept."""
        if self.record.lost is None:
            self.record.lost, self.record.lost_host = rank, host
            self.save()

    def succeed(self) -> None:
        record = self.record
        record.succeeded, record.verdict, record.culprit, record.lost = True, None, None, None
        self.save()

    def _start_afresh(self) -> None:
        before = self.record
        self.task.gang = GangRecord(
            needs=before.needs,
            one_per_node=before.one_per_node,
            oversubscribes=before.oversubscribes,
            nodes=before.nodes,
            attempt=before.attempt,
            phase=before.phase,
        )
        self.save()

"""How the framework's tasks join and leave.

A *run* lasts from start-up to shutdown. A member may run one script after another, and each expects a service as fresh
as the one that its first process would have started. So the next start-up, once it passes, forgets the run before.
"""

from collections.abc import Callable, Sequence
from dataclasses import replace

from batchyard.training.coordination.calls import Call, CallError, CallFailure, Code
from batchyard.training.coordination.health import Health
from batchyard.training.coordination.rendezvous import Rendezvous, RendezvousTable, answer_all
from batchyard.training.coordination.roster import ConnectionState, Participant, Roster

# Start-up times out this much ahead of a caller's own deadline, so that the caller learns who is missing.
_HEAD_START = 1.0
_HEAD_START_SHARE = 0.2


class Registration:
    def __init__(self, roster: Roster, table: RendezvousTable, health: Health, forget_run: Callable[[], None]) -> None:
        self._roster = roster
        self._table = table
        self._health = health
        self._forget_run = forget_run
        self._has_run = False
        self._startup: Rendezvous | None = None
        self._shutdown: Rendezvous | None = None
        self._leaving: dict[Call[None], Participant] = {}
        self._devices: dict[Participant, Sequence[bytes]] = {}

    def register(
        self, call: Call[None], task: Participant, incarnation: int, *, is_jax: bool, recoverable: bool = False
    ) -> None:
        """JAX's tasks wait here for each other. TensorFlow's do that in `wait_for_all`."""
        if task.state is ConnectionState.CONNECTED and incarnation == task.incarnation:
            call.answer(None)
            return
        self._admit(task)
        if self._startup and (earlier := self._startup.arrived.get(task)):
            earlier.answer(CallFailure(Code.ALREADY_EXISTS, f"A newer process has registered as {task.name}."))
        task.incarnation, task.is_jax, task.recoverable = incarnation, is_jax, recoverable
        if is_jax and not (self._startup and self._startup.is_over):
            self._join_startup(call, task)
        else:
            self._health.connect(task)
            call.answer(None)

    def wait_for_all(self, call: Call[None], task: Participant, devices: Sequence[bytes]) -> None:
        self._devices[task] = devices
        self._join_startup(call, task)

    def devices(self) -> list[bytes]:
        """In the order of role names and then of indexes, as TensorFlow numbers them."""
        tasks = sorted(self._devices, key=lambda task: (task.peer.role, task.peer.index))
        return [device for task in tasks for device in self._devices[task]]

    def shut_down(self, call: Call[None], task: Participant) -> None:
        if not task.is_jax or task.recoverable:
            self._health.reset(task)
            call.answer(None)
        elif (grace := self._roster.policy.release_after) is not None:
            self._leave_soon(call, task, grace)
        else:
            if self._shutdown is None:
                staying = (task for task in self._roster.tasks if not task.recoverable)
                self._shutdown = self._table.open("Shutdown", staying, self._conclude_shutdown)
                self._table.limit(self._shutdown, self._roster.policy.shutdown_timeout)
                self._table.end_if_any_in_error(self._shutdown)
            self._table.arrive(self._shutdown, task, call)

    def _admit(self, task: Participant) -> None:
        """Deal with what is left of the task's earlier incarnation."""
        supervised = self._roster.policy.supervised
        if task.state is not ConnectionState.DISCONNECTED and not (supervised or task.recoverable):
            problem = f"while in error: {task.error.message}" if task.error else "again: it has probably restarted."
            failure = CallFailure(Code.ABORTED, f"{task.name} tried to register {problem}", task.rank)
            self._health.fault(task, failure)
            raise CallError(failure)
        if self._startup is None or not self._startup.is_over:
            return
        if self._startup.failure:
            raise CallError(self._startup.failure)
        if (supervised and not task.recoverable) or (self._shutdown and self._shutdown.is_over):
            self._startup = None

    def _join_startup(self, call: Call[None], task: Participant) -> None:
        if self._startup is None:
            self._startup = self._table.open("Start-up", self._roster.tasks, self._conclude_startup, is_fatal=True)
            self._table.limit(self._startup, self._roster.policy.register_timeout)
        if call.deadline is not None:
            left = call.deadline - self._roster.timers.now
            self._table.limit(self._startup, left - min(_HEAD_START, left * _HEAD_START_SHARE))
        self._table.arrive(self._startup, task, call)

    def _conclude_startup(self, rendezvous: Rendezvous, failure: CallFailure | None) -> None:
        if failure is None:
            if self._has_run:
                self._shutdown = None
                self._forget_run()
            self._has_run = True
            for task in rendezvous.arrived:
                if task.is_jax:
                    self._health.connect(task)
        else:
            rendezvous.failure = replace(failure, barrier=("start-up", 0))
        answer_all(rendezvous, rendezvous.failure)
        if failure and not self._roster.policy.supervised:
            self._health.fault_everyone(failure)

    def _conclude_shutdown(self, rendezvous: Rendezvous, failure: CallFailure | None) -> None:
        if failure:
            rendezvous.failure = replace(failure, code=Code.INTERNAL)
            self._health.fault_everyone(rendezvous.failure)
        for task in rendezvous.arrived:
            self._health.disconnect(task)
        answer_all(rendezvous, rendezvous.failure)

    def _leave_soon(self, call: Call[None], task: Participant, grace: float) -> None:
        """A JAX process that raises waits here like one that has finished. Only its exit code tells them apart."""
        self._leaving[call] = task
        timers = self._roster.timers
        timers.set(call, timers.now + grace, lambda: self._release(call))
        staying = {
            other for other in self._roster.tasks if other.state is ConnectionState.CONNECTED and not other.has_ended
        }
        if staying.issubset(self._leaving.values()):
            for waiting in list(self._leaving):
                self._release(waiting)

    def _release(self, call: Call[None]) -> None:
        self._roster.timers.cancel(call)
        self._health.disconnect(self._leaving.pop(call))
        call.answer(None)

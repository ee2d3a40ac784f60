"""Heartbeats, and how an error gets from one task to the others."""

from batchyard.training.coordination.calls import Call, CallError, CallFailure, Code, refusal
from batchyard.training.coordination.roster import ConnectionState, ErrorPush, Participant, PortProbe, Roster
from batchyard.training.secondary_failures import peer_loss_in

# What a collective gives the survivors when a peer has gone.
_SECONDARY_CODES = (Code.UNAVAILABLE, Code.ABORTED, Code.CANCELLED)


class Health:
    def __init__(self, roster: Roster) -> None:
        self._roster = roster
        self._polls: dict[Call[None], Participant] = {}
        # The first error that everyone was told of.
        self._error: CallFailure | None = None

    def connect(self, task: Participant) -> None:
        task.left_at = None
        self._roster.move(task, ConnectionState.CONNECTED)
        self._expect_heartbeat(task)

    def disconnect(self, task: Participant) -> None:
        task.left_at = self._roster.timers.now
        self._roster.timers.cancel(task)
        self._roster.move(task, ConnectionState.DISCONNECTED)
        for call in [call for call, poller in self._polls.items() if poller is task]:
            # Not OK, which crashes the client.
            call.answer(CallFailure(Code.CANCELLED, f"{task.name} has shut down."))

    def reset(self, task: Participant) -> None:
        if task.state is ConnectionState.DISCONNECTED:
            raise refusal(Code.FAILED_PRECONDITION, f"{task.name} is not connected.")
        self.disconnect(task)
        if all(other.state is not ConnectionState.ERROR for other in self._roster.tasks):
            self._error = None

    def heartbeat(self, task: Participant, incarnation: int) -> None:
        if task.error:
            raise refusal(Code.ABORTED, f"{task.name} is in error: {task.error.message}")
        if self._is_long_gone(task):
            raise refusal(Code.INVALID_ARGUMENT, f"{task.name} must register before it sends heartbeats.")
        if incarnation != task.incarnation:
            failure = CallFailure(Code.ABORTED, f"{task.name} sent the heartbeat of another incarnation.", task.rank)
            self.fault(task, failure)
            raise CallError(failure)
        if self._error and not task.is_jax:
            # TensorFlow does not poll, and may be beyond the reach of a pushed error.
            raise CallError(self._error)
        if task.state is ConnectionState.CONNECTED:
            self._expect_heartbeat(task)

    def poll(self, call: Call[None], task: Participant) -> None:
        if task.error:
            raise refusal(Code.FAILED_PRECONDITION, f"{task.name} is in error: {task.error.message}")
        if self._is_long_gone(task):
            raise refusal(Code.FAILED_PRECONDITION, f"{task.name} must register before it polls for errors.")
        if self._error:
            raise CallError(self._error)
        self._polls[call] = task
        call.when_closed(lambda: self._polls.pop(call))

    def report(self, task: Participant, number: int, message: str) -> None:
        if task.state is not ConnectionState.CONNECTED:
            raise refusal(Code.FAILED_PRECONDITION, f"{task.name} is not connected, or is in error already.")
        code = Code(number) if min(Code) <= number <= max(Code) else Code.UNKNOWN
        if not (self._roster.policy.supervised and self._is_consequence(code, message)):
            self.fault(task, CallFailure(code, f"{task.name} reported an error: {message}", task.rank, reported=True))

    def judge_silence(self, task: Participant, *, has_exited: bool) -> None:
        if task.state is not ConnectionState.CONNECTED or task in self._roster.timers:
            return
        if has_exited:
            self.disconnect(task)
        else:
            problem = f"{task.name} has sent no heartbeat for {self._timeout(task):g} s."
            self.fault(task, CallFailure(Code.UNAVAILABLE, problem, task.rank))

    def fault(self, task: Participant, failure: CallFailure) -> None:
        if task.has_ended:
            return
        self._roster.report_error(failure.message, fatal=True, about=task)
        if not self._roster.policy.supervised:
            self._put_in_error(task, failure)
            if not task.recoverable:
                self._tell_everyone(failure)

    def fault_everyone(self, failure: CallFailure) -> None:
        self._tell_everyone(failure)
        for task in self._roster.tasks:
            self._put_in_error(task, failure)

    def push_errors(self, failure: CallFailure) -> None:
        for task in self._roster.tasks:
            if task.state is ConnectionState.CONNECTED and task.peer.address and not (task.is_jax or task.has_ended):
                self._roster.effects.append(ErrorPush(task.peer.address, failure))

    def _tell_everyone(self, failure: CallFailure) -> None:
        if self._error is None:
            self._error = failure
            self.push_errors(failure)
            for call in list(self._polls):
                call.answer(failure)

    def _put_in_error(self, task: Participant, failure: CallFailure) -> None:
        self._roster.timers.cancel(task)
        if task.state is not ConnectionState.ERROR:
            self._roster.move(task, ConnectionState.ERROR, failure)

    def _is_consequence(self, code: Code, message: str) -> bool:
        someone_died = any(member.has_ended and member.exit_code != 0 for member in self._roster.members)
        return someone_died or code in _SECONDARY_CODES or bool(peer_loss_in(message))

    def _is_long_gone(self, task: Participant) -> bool:
        """Calls that were under way when a task left are forgiven."""
        if task.state is not ConnectionState.DISCONNECTED:
            return False
        return task.left_at is None or self._roster.timers.now > task.left_at + self._timeout(task)

    def _timeout(self, task: Participant) -> float:
        policy = self._roster.policy
        return policy.jax_heartbeat_timeout if task.is_jax else policy.tensorflow_heartbeat_timeout

    def _expect_heartbeat(self, task: Participant) -> None:
        timers = self._roster.timers
        timers.set(task, timers.now + self._timeout(task), lambda: self._on_silence(task))

    def _on_silence(self, task: Participant) -> None:
        if self._roster.policy.supervised and not task.is_jax:
            # TensorFlow exits without a word, and its member may go on to other work.
            self._roster.effects.append(PortProbe(task))
        else:
            self.judge_silence(task, has_exited=False)

"""The RPCs that both frameworks' dialects have. Our .proto files give their fields the same names."""

from abc import abstractmethod
from collections.abc import Iterable, Mapping
from typing import Any

from batchyard.training.coordination.calls import CallFailure, clip
from batchyard.training.coordination.dialects.base import Dialect, Fields, Handler, Request, Wait
from batchyard.training.coordination.roster import Participant
from batchyard.training.protos import message_class

_PAYLOAD_PREFIX = "type.googleapis.com/tensorflow."


class FrameworkDialect(Dialect):
    package: str

    @abstractmethod
    def read_task(self, task: Any) -> tuple[str | None, int]:
        """A role and an index, or None and a rank."""

    @abstractmethod
    def write_task(self, member: Participant) -> Any: ...

    def handlers(self) -> Mapping[str, Handler]:
        return {
            "Heartbeat": self._heartbeat,
            "PollForError": self._poll,
            "ShutdownTask": self._shut_down,
            "ReportErrorToService": self._report,
            "GetAliveTasks": self._alive,
            "Barrier": self._barrier,
            "CancelBarrier": self._cancel_barrier,
            "InsertKeyValue": self._insert,
            "GetKeyValue": self._get,
            "TryGetKeyValue": self._try_get,
            "IncrementKeyValue": self._increment,
            "GetKeyValueDir": self._list,
            "DeleteKeyValue": self._delete,
        }

    def trailers(self, failure: CallFailure) -> tuple[tuple[str, bytes], ...]:
        payloads = {}
        if failure.marked:
            payloads["CoordinationServiceError"] = self.origin(failure)
        if failure.barrier:
            name, counter = failure.barrier
            payloads["BarrierError"] = message_class("tensorflow.BarrierError")(name=name, counter=counter)
        if failure.mismatch is not None:
            mismatch = message_class("xla.coordination.ServiceMismatchError")
            payloads["ServiceMismatchError"] = mismatch(service_incarnation=failure.mismatch)
        encoded = {_PAYLOAD_PREFIX + name: payload.SerializeToString() for name, payload in payloads.items()}
        details = message_class("tensorflow.ErrorPayloads")(payloads=encoded).SerializeToString()
        return (("grpc-status-details-bin", details),) if payloads else ()

    def origin(self, failure: CallFailure) -> Any:
        task = None if failure.source is None else self.write_task(self.coordinator.roster.members[failure.source])
        return message_class(f"{self.package}.CoordinationServiceError")(reported=failure.reported, task=task)

    def caller(self, request: Request) -> Participant:
        return self.coordinator.roster.require(*self.read_task(request.task))

    def states(self, tasks: Iterable[Participant]) -> list[Fields]:
        return [self._state(task) for task in tasks]

    def _state(self, task: Participant) -> Fields:
        fields = {"task": self.write_task(task), "state": task.state, "incarnation": task.incarnation}
        if error := task.error:
            fields |= {"code": error.code, "message": clip(error.message), "origin": {"task": fields["task"]}}
        return fields

    def _listed(self, request: Request) -> list[Participant | None]:
        return [self.coordinator.roster.find(*self.read_task(task)) for task in request.tasks]

    async def _heartbeat(self, request: Request, _wait: Wait) -> Fields:
        self.coordinator.health.heartbeat(self.caller(request), request.incarnation)
        return {"service_incarnation": self.coordinator.incarnation}

    async def _poll(self, request: Request, wait: Wait) -> None:
        await wait(self.coordinator.health.poll, self.caller(request))

    async def _shut_down(self, request: Request, wait: Wait) -> None:
        await wait(self.coordinator.registration.shut_down, self.caller(request))

    async def _report(self, request: Request, _wait: Wait) -> None:
        self.coordinator.health.report(self.caller(request), request.code, request.message)

    async def _alive(self, request: Request, wait: Wait) -> Fields:
        alive = await wait(self.coordinator.liveness.alive_tasks, self.caller(request), self._listed(request))
        return {
            "tasks": [self.write_task(one.task) for one in alive],
            "incarnations": [one.incarnation for one in alive],
        }

    async def _barrier(self, request: Request, wait: Wait) -> Fields:
        task = self.coordinator.roster.find(*self.read_task(request.task))
        listed, timeout = self._listed(request), request.timeout_ms / 1000
        await wait(self.coordinator.barriers.wait, task, request.name, request.counter, listed, timeout)
        return {"counter": request.counter}

    async def _cancel_barrier(self, request: Request, _wait: Wait) -> None:
        self.coordinator.barriers.cancel(self.caller(request), request.name, request.counter)

    async def _insert(self, request: Request, _wait: Wait) -> None:
        self.coordinator.keys.insert(request.entry.key, request.entry.value, overwrite=request.overwrite)

    async def _get(self, request: Request, wait: Wait) -> Fields:
        return _entry(request, await wait(self.coordinator.keys.get, request.key))

    async def _try_get(self, request: Request, _wait: Wait) -> Fields:
        return _entry(request, self.coordinator.keys.try_get(request.key))

    async def _increment(self, request: Request, _wait: Wait) -> Fields:
        return _entry(request, self.coordinator.keys.increment(request.key, request.amount))

    async def _list(self, request: Request, _wait: Wait) -> Fields:
        entries = [{"key": key, "value": value} for key, value in self.coordinator.keys.below(request.key)]
        return {"entries": entries}

    async def _delete(self, request: Request, _wait: Wait) -> None:
        self.coordinator.keys.delete(request.key)


def _entry(request: Request, value: bytes) -> Fields:
    return {"entry": {"key": request.key, "value": value}}

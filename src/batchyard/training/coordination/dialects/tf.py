"""The dialect of TensorFlow, and of JAX up to 0.9."""

from collections.abc import Mapping
from typing import Any

from batchyard.training.coordination.calls import CallFailure, clip
from batchyard.training.coordination.coordinator import Coordinator
from batchyard.training.coordination.dialects.base import Fields, Handler, Request, Wait
from batchyard.training.coordination.dialects.framework import FrameworkDialect
from batchyard.training.coordination.roster import Participant
from batchyard.training.protos import message_class

# What JAX calls its one role, by version.
_JAX_ROLES = ("jax_worker", "")


class TfDialect(FrameworkDialect):
    package = "tensorflow"
    service = "tensorflow.CoordinationService"

    def __init__(self, coordinator: Coordinator) -> None:
        super().__init__(coordinator)
        # Set once JAX has registered, since it must be answered in its own spelling.
        self._jax_role: str | None = None

    def handlers(self) -> Mapping[str, Handler]:
        return {
            **super().handlers(),
            "RegisterTask": self._register,
            "WaitForAllTasks": self._wait_for_all,
            "ResetTask": self._reset,
            "GetTaskState": self._task_states,
            "GetJobState": self._role_states,
            "WatchJobState": self._watch_role,
        }

    def read_task(self, task: Any) -> tuple[str | None, int]:
        return None if task.role in _JAX_ROLES else task.role, task.index

    def write_task(self, member: Participant) -> Fields:
        if self._jax_role is None:
            return {"role": member.peer.role, "index": member.peer.index}
        return {"role": self._jax_role, "index": member.rank}

    def error_notice(self, failure: CallFailure) -> Any:
        """The request of ReportErrorToTask."""
        notice = message_class("tensorflow.ErrorNotice")
        return notice(code=failure.code, message=clip(failure.message), origin=self.origin(failure))

    async def _register(self, request: Request, wait: Wait) -> Fields:
        task, is_jax = self.caller(request), request.task.role in _JAX_ROLES
        self._jax_role = request.task.role if is_jax else None
        register = self.coordinator.registration.register
        await wait(register, task, request.incarnation, is_jax=is_jax, recoverable=request.task.recoverable)
        return {"service_incarnation": self.coordinator.incarnation}

    async def _wait_for_all(self, request: Request, wait: Wait) -> Fields:
        registration = self.coordinator.registration
        await wait(registration.wait_for_all, self.caller(request), list(request.own.devices))
        return {"service_incarnation": self.coordinator.incarnation, "all": {"devices": registration.devices()}}

    async def _reset(self, request: Request, _wait: Wait) -> None:
        self.coordinator.health.reset(self.caller(request))

    async def _task_states(self, request: Request, _wait: Wait) -> Fields:
        return {"states": self.states(self.coordinator.roster.require(*self.read_task(task)) for task in request.tasks)}

    async def _role_states(self, request: Request, _wait: Wait) -> Fields:
        tasks = (task for task in self.coordinator.roster.tasks if request.role in (task.peer.role, *_JAX_ROLES))
        return {"states": self.states(tasks)}

    async def _watch_role(self, request: Request, wait: Wait) -> Fields:
        await wait(self.coordinator.liveness.watch, request.version)
        return await self._role_states(request, wait) | {"version": self.coordinator.liveness.version}

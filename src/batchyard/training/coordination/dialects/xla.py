"""The dialect of JAX from 0.10 on."""

from collections.abc import Mapping

from batchyard.training.coordination.calls import CallError, CallFailure, Code
from batchyard.training.coordination.dialects.base import Fields, Handler, Request, Wait
from batchyard.training.coordination.dialects.framework import FrameworkDialect
from batchyard.training.coordination.roster import Participant


class XlaDialect(FrameworkDialect):
    package = "xla.coordination"
    service = "xla.coordination.CoordinationService"

    def handlers(self) -> Mapping[str, Handler]:
        return {**super().handlers(), "RegisterTask": self._register, "WatchTasks": self._watch}

    def check(self, request: Request) -> None:
        ours = self.coordinator.incarnation
        if hasattr(request, "between") and request.between.service_incarnation != ours:
            problem = "This is not the coordination service that the task registered with: it has been restarted."
            raise CallError(CallFailure(Code.INTERNAL, problem, mismatch=ours))

    def read_task(self, task: int) -> tuple[None, int]:
        return None, task

    def write_task(self, member: Participant) -> int:
        return member.rank

    async def _register(self, request: Request, wait: Wait) -> Fields:
        await wait(self.coordinator.registration.register, self.caller(request), request.incarnation, is_jax=True)
        return {"service_incarnation": self.coordinator.incarnation}

    async def _watch(self, request: Request, wait: Wait) -> Fields:
        await wait(self.coordinator.liveness.watch, request.version)
        return {"states": self.states(self.coordinator.roster.tasks), "version": self.coordinator.liveness.version}

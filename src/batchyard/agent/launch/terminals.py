"""The terminals of the launches that run on one."""

from collections.abc import Callable

from msgspec.structs import replace

from batchyard.agent.errors import RefusalError
from batchyard.agent.files.users import User
from batchyard.agent.process.terminal import Terminal
from batchyard.model.protocol.messages import Finished
from batchyard.model.records import Failure
from batchyard.model.specs.terminals import TerminalSettings

NO_SECOND_TRY = Failure(code="TerminalClosed", message="The task is not run again, as it has lost its terminal.")


def new_terminal(settings: TerminalSettings, user: User | None, logs: tuple[int, int] | None = None) -> Terminal:
    """Raises RefusalError."""
    try:
        return Terminal(settings, user, logs)
    except OSError as error:
        message = f"The machine cannot make a terminal: {error.strerror}."
        raise RefusalError("CommandLaunchFailed", message, category="servererror") from error


class LaunchTerminals:
    def __init__(self) -> None:
        self._by_order: dict[int, Terminal] = {}

    def get(self, order: int) -> Terminal | None:
        return self._by_order.get(order)

    def add(self, order: int, terminal: Terminal, stop: Callable[[], object]) -> None:
        terminal.on_hangup = stop
        self._by_order[order] = terminal

    def conclude(self, result: Finished) -> Finished:
        """A launch that was hung up on has failed. If it counted as stopped, it would run again with nobody there."""
        if (terminal := self._by_order.pop(result.order, None)) is None:
            return result
        terminal.finish(result.exit_code)
        if not terminal.hangup:
            return result
        return replace(result, stopped=False, failure=Failure(code="TerminalClosed", message=terminal.hangup))

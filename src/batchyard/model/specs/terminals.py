"""What clients write about terminals."""

from base64 import b64decode
from typing import Annotated

from batchyard.model.specs.fields import Id, Name, between
from batchyard.model.specs.wire import Check, Spec

# As long as the commands wait for a server that is away.
LEASE_SECONDS = 120
LONGEST_LEASE_SECONDS = 600

_Length = Annotated[int, between(0, 0xFFFF)]


def _check_base64(text: str) -> str:
    try:
        b64decode(text, validate=True)
    except ValueError:
        raise ValueError("expected base64") from None
    return text


class Window(Spec, frozen=True, kw_only=True):
    rows: _Length
    columns: _Length


class TerminalSettings(Spec, frozen=True, kw_only=True):
    """The standard streams of a command that a client talks to: a pseudo-terminal if it has a window, or else pipes."""

    window: Window | None = None
    term: Name | None = None
    # It is hung up when its client has been silent for this long.
    lease_seconds: Annotated[int, between(1, LONGEST_LEASE_SECONDS)] = LEASE_SECONDS

    @property
    def variables(self) -> dict[str, str]:
        return {} if self.term is None else {"TERM": self.term}


class TerminalOpening(Spec, frozen=True, kw_only=True):
    # The client chooses it, so that a repeated request starts nothing twice.
    id: Id
    # Without one, it is the terminal of the task's own command.
    command: tuple[str, ...] = ()
    settings: TerminalSettings = TerminalSettings()
    # Of a gang, by name or rank. The first by default.
    member: Name | None = None


class TerminalInput(Spec, frozen=True, kw_only=True):
    data: Annotated[str, Check(_check_base64)] = ""
    # Whether the input ends after this data. A pseudo-terminal's never does.
    is_last: bool = False
    window: Window | None = None

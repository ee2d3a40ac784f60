"""What a client hears of a terminal."""

import msgspec


class TerminalOutput(msgspec.Struct, rename="camel", kw_only=True, omit_defaults=True, frozen=True, gc=False):
    # From the offsets that were asked for. A pseudo-terminal has only the first.
    stdout: bytes = b""
    stderr: bytes = b""
    # Whether the command is over, and this is the last of its output.
    has_ended: bool = False
    # 128 plus the number of a fatal signal. None if the command never ran.
    exit_code: int | None = None
    # Why it was hung up, as a sentence. Empty if it was not.
    hangup: str = ""

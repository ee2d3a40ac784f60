"""How a command refuses, and how it warns."""

import sys


class SlurmError(Exception):
    """Shown as `COMMAND: error: MESSAGE`, without a traceback."""

    def __init__(self, message: str, status: int = 1) -> None:
        super().__init__(message)
        self.status = status


def say(command: str, text: str) -> None:
    """Control characters are spelled out, so that text from a script cannot command the terminal."""
    shown = "".join(char if char.isprintable() or char in "\n\t" else ascii(char)[1:-1] for char in text)
    print(f"{command}: {shown}", file=sys.stderr)

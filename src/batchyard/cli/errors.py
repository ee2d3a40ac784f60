"""How a command ends when it cannot do its work."""

FAILED = 1
BAD_INPUT = 2
INTERRUPTED = 130


class CommandError(Exception):
    """A message for the user, shown without a traceback."""


class InputError(CommandError):
    """The arguments or the job file are at fault, and nothing was submitted."""


def printable(text: str) -> str:
    """Spell out control characters, so that text in a message cannot command the terminal."""
    return "".join(char if char.isprintable() or char in "\n\t" else ascii(char)[1:-1] for char in text)

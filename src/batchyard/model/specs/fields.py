"""The field types and small specs that pools, jobs and tasks share."""

import re
from enum import StrEnum
from typing import Annotated, Any

from batchyard.model.errors import PropertyError
from batchyard.model.specs.wire import Check, Spec
from batchyard.model.times import (
    UNLIMITED,
    UNLIMITED_TEXT,
    Ticks,
    format_duration,
    format_instant,
    parse_duration,
    parse_instant,
)

LONGEST_COMMAND_LINE = 128 * 1024

_ID = re.compile(r"[A-Za-z0-9_-]{1,64}")
_PIECE = re.compile(
    r"""(?P<gap>[ \t\r\n]+)
      | (?P<bare>[^ \t\r\n'"\\]+)
      | \\(?P<escaped>.)
      | '(?P<single>[^']*)'
      | "(?P<double>[^"\\]*(?:\\.[^"\\]*)*)"
      | (?P<unfinished>.)""",
    re.DOTALL | re.VERBOSE,
)
_ESCAPE_IN_QUOTES = re.compile(r'\\(["\\])')
_SECRET_KEYS = frozenset({"password", "accountkey", "saskey", "sshprivatekey", "protectedsettings"})
_DEEPEST_NESTING = 32

# What every pool, job and task carries when it is read.
READ_ONLY = frozenset(
    {
        "url",
        "eTag",
        "lastModified",
        "creationTime",
        "state",
        "stateTransitionTime",
        "previousState",
        "previousStateTransitionTime",
        "stats",
    }
)


def split_command_line(text: str) -> list[str]:
    """Split into words exactly as shlex.split does, expanding nothing.

    shlex takes time quadratic in the length of a word, so a long quoted script would stall the server.
    """
    words: list[list[str]] = [[]]
    for piece in _PIECE.finditer(text):
        kind = piece.lastgroup or ""
        if kind == "unfinished":
            raise ValueError("no escaped character" if piece[0] == "\\" else "no closing quotation")
        if kind == "gap":
            words.append([])
        else:
            words[-1].append(_ESCAPE_IN_QUOTES.sub(r"\1", piece[kind]) if kind == "double" else piece[kind])
    return ["".join(pieces) for pieces in words if pieces]


def between(low: int, high: int) -> Check:
    def check(value: int) -> int:
        if not low <= value <= high:
            raise ValueError(f"must be from {low} to {high}")
        return value

    return Check(check)


def at_most(length: int) -> Check:
    def check(value: str | tuple[object, ...]) -> object:
        if len(value) > length:
            raise ValueError(f"must not exceed {length} {'characters' if isinstance(value, str) else 'items'}")
        return value

    return Check(check)


def duration(shortest: Ticks = 0, longest: Ticks = UNLIMITED) -> Check:
    def normalise(text: str) -> str:
        ticks = parse_duration(text)
        if ticks < shortest:
            raise ValueError(f"must be at least {format_duration(shortest)}" if shortest > 1 else "must not be zero")
        if ticks > longest:
            raise ValueError(f"must be at most {format_duration(longest)}")
        return format_duration(ticks)

    return Check(normalise, is_duration=True)


def _check_id(text: str) -> str:
    if not _ID.fullmatch(text):
        raise ValueError("an id is 1 to 64 letters, digits, hyphens and underscores")
    return text


def _check_command_line(text: str) -> str:
    if not text:
        return text
    try:
        words = split_command_line(text)
    except ValueError as fault:
        raise ValueError(f"cannot be split into words: {fault}") from None
    if not words:
        raise ValueError("names no program")
    return text


def _check_variable_name(text: str) -> str:
    if not text or "=" in text:
        raise ValueError("a variable's name must not be empty or contain '='")
    return text


def _check_not_empty(text: str) -> str:
    if not text:
        raise ValueError("must not be empty")
    return text


def without_secrets(value: object, depth: int = 0) -> Any:
    if depth > _DEEPEST_NESTING:
        raise ValueError(f"is nested more than {_DEEPEST_NESTING} levels deep")
    if isinstance(value, dict):
        kept = {key: item for key, item in value.items() if item is not None and str(key).lower() not in _SECRET_KEYS}
        return {key: without_secrets(item, depth + 1) for key, item in kept.items()}
    if isinstance(value, list):
        return [without_secrets(item, depth + 1) for item in value]
    return value


def _check_object(value: object) -> object:
    if not isinstance(value, dict):
        raise ValueError("expected an object")
    return value


Id = Annotated[str, Check(_check_id)]
Name = Annotated[str, Check(_check_not_empty)]
DisplayName = Annotated[str, at_most(1024)]
CommandLineOrEmpty = Annotated[str, at_most(LONGEST_COMMAND_LINE), Check(_check_command_line)]
CommandLine = Annotated[CommandLineOrEmpty, Check(_check_not_empty)]
Time = Annotated[str, Check(lambda text: format_instant(parse_instant(text)))]
Duration = Annotated[str, duration()]
TimeLimit = Annotated[str, duration(shortest=1)]
RetryLimit = Annotated[int, between(-1, 2**31 - 1)]
# An object about cloud hardware: stored and echoed without its secrets, and with no effect.
Recorded = Annotated[Any, Check(_check_object), Check(without_secrets)]
Opaque = Annotated[Any, Check(_check_object)]


class EnvironmentSetting(Spec, frozen=True, kw_only=True):
    name: Annotated[str, Check(_check_variable_name)]
    value: str | None = None


class MetadataItem(Spec, frozen=True, kw_only=True):
    name: Name
    value: str


class UserScope(StrEnum):
    TASK = "task"
    POOL = "pool"


class Elevation(StrEnum):
    NON_ADMIN = "nonadmin"
    ADMIN = "admin"


class AutoUser(Spec, frozen=True, kw_only=True):
    scope: UserScope = UserScope.POOL
    elevation_level: Elevation = Elevation.NON_ADMIN


class UserIdentity(Spec, frozen=True, kw_only=True):
    username: str | None = None
    auto_user: AutoUser | None = None

    def check(self) -> None:
        if self.username is not None and self.auto_user is not None:
            raise PropertyError("username", "cannot be combined with autoUser", self.username)


class TaskConstraints(Spec, frozen=True, kw_only=True):
    max_wall_clock_time: TimeLimit = UNLIMITED_TEXT
    retention_time: Duration = "P7D"
    # None until a task is added, when it takes its job's count.
    max_task_retry_count: RetryLimit | None = None

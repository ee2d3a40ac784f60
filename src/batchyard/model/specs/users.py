"""What administrators write about users."""

import re
from enum import StrEnum
from typing import Annotated

from batchyard.model.errors import PropertyError
from batchyard.model.sizes import MIB, read_size
from batchyard.model.specs.fields import between
from batchyard.model.specs.wire import Check, Spec

# A wrong signature is tried with every key.
MOST_USERS = 500

_NAME = re.compile(r"[A-Za-z][A-Za-z0-9._-]{0,31}")
# Directory services hand out names such as ada@example.org. One of digits alone would be read as a uid.
_UNIX_NAME = re.compile(r"(?![0-9]+$)[A-Za-z0-9_][A-Za-z0-9._@-]{0,63}")
_LEAST_WEIGHT, _MOST_WEIGHT = 0.001, 1000
_MOST_MEMORY = 2**50


def _check_name(text: str) -> str:
    if not _NAME.fullmatch(text):
        raise ValueError("a name is a letter and up to 31 more letters, digits, dots, hyphens and underscores")
    return text.lower()


def _check_unix_name(text: str) -> str:
    if not _UNIX_NAME.fullmatch(text):
        raise ValueError("expected the name of a Unix account")
    return text


def _check_weight(weight: float) -> float:
    if not _LEAST_WEIGHT <= weight <= _MOST_WEIGHT:
        raise ValueError(f"must be from {_LEAST_WEIGHT} to {_MOST_WEIGHT}")
    return float(weight)


def _check_memory(text: str) -> str:
    size = read_size(text)
    if size is None or text.strip().isdigit():
        raise ValueError("expected a size with its unit, such as 64G")
    if not MIB <= size <= _MOST_MEMORY:
        raise ValueError("must be from 1M to 1024T")
    return text


class UserSettings(Spec, frozen=True, kw_only=True):
    unix_user: Annotated[str, Check(_check_unix_name)] | None = None
    trusted: bool | None = None
    admin: bool | None = None
    weight: Annotated[int | float, Check(_check_weight)] | None = None
    max_cores: Annotated[int, between(1, 10**6)] | None = None
    max_memory: Annotated[str, Check(_check_memory)] | None = None
    max_gpus: Annotated[int, between(0, 10**6)] | None = None


class UserSpec(UserSettings, frozen=True, kw_only=True):
    name: Annotated[str, Check(_check_name)]


class Clearable(StrEnum):
    UNIX_USER = "unixUser"
    MAX_CORES = "maxCores"
    MAX_MEMORY = "maxMemory"
    MAX_GPUS = "maxGpus"


class UserPatch(UserSettings, frozen=True, kw_only=True):
    fixed = frozenset({"name", "key"})

    # The settings that are to have no value any more.
    clear: tuple[Clearable, ...] = ()

    def check(self) -> None:
        for setting in self.clear:
            if getattr(self, setting.name.lower()) is not None:
                raise PropertyError(setting.value, "cannot be both set and cleared")

"""Where a launch's Python processes stand. A stack has names and lines, and never a variable's value."""

from typing import Literal

import msgspec


class Frame(msgspec.Struct, kw_only=True, frozen=True, gc=False):
    function: str
    file: str
    line: int


class ProcessStack(msgspec.Struct, kw_only=True, frozen=True, omit_defaults=True, gc=False):
    pid: int
    # Of its main thread, the innermost first.
    frames: tuple[Frame, ...] = ()
    # Why it has none, as a clause.
    problem: str = ""
    # It only starts or serves the processes that do the work, as a launcher or a data loader's worker does.
    helper: bool = False
    # It has JAX loaded and its main thread sleeps on a futex, which is all that shows of a compiled step.
    blocked: bool = False


class Stacks(msgspec.Struct, kw_only=True, frozen=True, omit_defaults=True, gc=False):
    processes: tuple[ProcessStack, ...] = ()
    # Why there are none, as a clause.
    problem: str = ""


class GroupFrame(Frame, kw_only=True, frozen=True, omit_defaults=True, gc=False):
    library: bool = False


StackKind = Literal["odd", "working", "waiting", "helper"]


class StackGroup(msgspec.Struct, kw_only=True, frozen=True, gc=False):
    """The processes that have one and the same stack."""

    count: int
    # Of the first few.
    names: tuple[str, ...]
    kind: StackKind
    # Such as "in all_reduce at train.py:41".
    where: str
    # The innermost last, as in a traceback.
    frames: tuple[GroupFrame, ...]

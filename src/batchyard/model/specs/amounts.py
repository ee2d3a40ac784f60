"""What clients write about the memory and the GPUs that a task or a member takes."""

from typing import Annotated, NamedTuple

from batchyard.model.resources import WHOLE_GPU
from batchyard.model.sizes import MIB, read_size
from batchyard.model.specs.wire import Check

_MOST_GPUS = 1024
# The sum over a gang's members must fit in 63 bits.
_MOST_MEMORY = 2**50


class MemoryRange(NamedTuple):
    """In bytes: what the first try gets, and the most that a later one may."""

    first: int = 0
    most: int = 0


def parse_memory(text: str | None) -> MemoryRange:
    """Read 16G or 2G-16G. Raises ValueError."""
    if text is None or text == "0":
        return MemoryRange()
    ends = text.split("-", 1)
    first, most = read_size(ends[0]), read_size(ends[-1])
    # Other schedulers take a bare number for megabytes or for bytes, so it is taken for neither.
    if first is None or most is None or any(end.strip().isdigit() for end in ends):
        raise ValueError("expected a size with its unit, such as 500M or 16G, or a range such as 2G-16G")
    if first > most:
        raise ValueError("a range goes from the smaller size to the larger, such as 2G-16G")
    if first < MIB or most > _MOST_MEMORY:
        raise ValueError("must be from 1M to 1024T")
    return MemoryRange(first, most)


def _check_memory(text: str) -> str:
    parse_memory(text)
    return text


def _check_gpus(count: float) -> float:
    if not 0 <= count <= _MOST_GPUS:
        raise ValueError(f"must be from 0 to {_MOST_GPUS}")
    if count == int(count):
        return int(count)
    if count > 1:
        raise ValueError("must be a whole number, or a share of one GPU such as 0.5")
    if round(count * WHOLE_GPU) / WHOLE_GPU != count:
        raise ValueError("a share of a GPU has at most three decimals, such as 0.333")
    return count


Memory = Annotated[str, Check(_check_memory)]
Gpus = Annotated[int | float, Check(_check_gpus)]

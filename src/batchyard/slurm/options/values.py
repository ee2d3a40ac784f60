"""Reads the values of options. Each function raises ValueError with what was expected."""

import re
from typing import NamedTuple

MOST_ELEMENTS = 10_000
LARGEST_INDEX = 4_000_000
# Ranges may overlap, and each takes time.
MOST_MENTIONS = 1_000_000
LONGEST_PATH = 4096

_N = "([0-9]{1,9})"
_KIB_PER_UNIT = {"K": 1, "M": 2**10, "G": 2**20, "T": 2**30}
_CONDITIONS = {"afterok": "success", "afterany": "end", "afternotok": "failure", "after": "start"}


class Array(NamedTuple):
    # Ascending (first, last, step).
    ranges: tuple[tuple[int, int, int], ...]
    throttle: int | None


class Dependency(NamedTuple):
    text: str = ""
    # The API's condition, a job's number, and an element's index.
    jobs: tuple[tuple[str, int, int | None], ...] = ()
    singleton: bool = False


def _match(pattern: str, text: str, expected: str) -> re.Match[str]:
    match = re.fullmatch(pattern, text, re.ASCII | re.IGNORECASE)
    if match is None:
        raise ValueError(f"expected {expected}")
    return match


def text(value: str) -> str:
    if value.encode(errors="replace").decode() != value:
        raise ValueError("it is not UTF-8")
    return value


def path(value: str) -> str:
    if len(value) > LONGEST_PATH:
        raise ValueError(f"a path may have {LONGEST_PATH:,} characters")
    return text(value)


def whole(value: str) -> int:
    return int(_match(_N, value, "a whole number")[1])


def integer(value: str) -> int:
    return int(_match(f"[-+]?{_N}", value, "a whole number")[0])


def count(value: str) -> int:
    return int(_match(f"(?=0*[1-9]){_N}", value, "a whole number above 0")[1])


def nodes(value: str) -> tuple[int, int]:
    least, dash, most = value.partition("-")
    span = count(least), count(most if dash else least)
    if span[0] > span[1]:
        raise ValueError("a range goes from the smaller number to the larger")
    return span


def memory(value: str) -> int:
    """In MiB, rounded up."""
    match = _match("([0-9]{1,15})(?:([KMGT])B?)?", value, "a whole number with K, M, G or T, such as 1500M")
    return -(-int(match[1]) * _KIB_PER_UNIT[(match[2] or "M").upper()] // 1024)


def time_limit(value: str) -> int | None:
    """In seconds, rounded up to whole minutes. None is no limit."""
    if value.upper() in ("INFINITE", "UNLIMITED", "-1"):
        return None
    forms = "minutes, minutes:seconds, hours:minutes:seconds or days-hours[:minutes[:seconds]]"
    days, *clock = _match(f"(?:{_N}-)?{_N}(?::{_N})?(?::{_N})?", value, forms).groups()
    numbers = [int(each) for each in clock if each is not None]
    units = (3600, 60, 1) if days or len(numbers) == 3 else (60, 1)
    seconds = int(days or 0) * 86_400 + sum(number * unit for number, unit in zip(numbers, units, strict=False))
    return -(-seconds // 60) * 60 or None


def gpus(value: str) -> int:
    if ":" in value:
        raise ValueError("GPUs are not chosen by type. Give only the number, and choose their pool with --partition")
    return whole(value)


def gres(value: str) -> int:
    """The number of GPUs, as there is no other generic resource."""
    if value.lower() == "none":
        return 0
    name, colon, amount = value.removeprefix("gres:").removeprefix("gres/").partition(":")
    if name != "gpu" or "," in amount:
        raise ValueError("the only generic resource is gpu, as in gpu:2")
    return gpus(amount if amount.isdigit() else f":{amount}") if colon else 1


def open_mode(value: str) -> str:
    return "append" if _match("a(ppend)?|t(runcate)?", value, "append or truncate")[0][0] in "aA" else "truncate"


def signal(value: str) -> tuple[int, int, bool]:
    """The number, the seconds before the time limit, and whether it is for the script alone."""
    from signal import NSIG, Signals

    match = _match(rf"(?:([BR]{{1,2}}):)?(?:SIG)?(\w{{1,12}})(?:@{_N})?", value, "[B:]SIGNAL[@SECONDS], as in USR1@90")
    name = match[2].upper()
    number = int(name) if name.isdigit() else int(Signals.__members__.get(f"SIG{name}", 0))
    if not 0 < number < NSIG:
        raise ValueError(f"there is no signal {match[2]}")
    return number, int(match[3] or 60), "B" in (match[1] or "").upper()


def array(value: str) -> Array:
    listed, percent, throttle = value.partition("%")
    indexes: set[int] = set()
    mentions = 0
    for item in listed.removeprefix("[").removesuffix("]").split(","):
        match = _match(f"{_N}(?:-{_N}(?::{_N})?)?", item, "indexes such as 0-9, 1,3,5 or 0-100:5%4")
        first, last, step = int(match[1]), int(match[2] or match[1]), int(match[3] or 1)
        if last < first or not step:
            raise ValueError("a range goes from the smaller index to the larger, in steps of at least 1")
        if last > LARGEST_INDEX:
            raise ValueError(f"an index may be at most {LARGEST_INDEX:,}")
        span = range(first, last + 1, step)[: MOST_ELEMENTS + 1]
        indexes.update(span)
        if (mentions := mentions + len(span)) > MOST_MENTIONS:
            raise ValueError(f"the ranges overlap, and name over {MOST_MENTIONS:,} indexes in all")
        if len(indexes) > MOST_ELEMENTS:
            raise ValueError(f"an array may have {MOST_ELEMENTS:,} elements. For more, use `batchyard run --array`")
    at_once = int(_match(_N, throttle, "how many may run at once after the %, as in 0-99%4")[1]) if percent else 0
    return Array(_as_ranges(sorted(indexes)), at_once or None)


def _as_ranges(indexes: list[int]) -> tuple[tuple[int, int, int], ...]:
    ranges = [(indexes[0], indexes[0], 1)]
    for index in indexes[1:]:
        first, last, step = ranges[-1]
        if first == last or index - last == step:
            ranges[-1] = first, index, index - last
        else:
            ranges.append((index, index, 1))
    return tuple(ranges)


def dependency(value: str) -> Dependency:
    if value in ("", "0"):
        return Dependency()
    if "?" in value:
        raise ValueError("`?`, for any one of several, is not served. A comma waits for all of them")
    jobs = []
    items = value.split(",")
    kind = "afterany"
    for item in items:
        if item.lower() == "singleton":
            continue
        targets = item.split(":")
        if not item[:1].isdigit():
            kind = targets.pop(0).lower()
        if kind == "aftercorr":
            raise ValueError("aftercorr is not served. Use afterok, which waits for the whole array")
        if kind not in _CONDITIONS:
            raise ValueError(f"expected {', '.join(_CONDITIONS)} or singleton")
        for target in targets or [""]:
            if target.startswith("Submitted"):
                raise ValueError("expected only the job's id, which `sbatch --parsable` prints")
            if "+" in target:
                raise ValueError("a delay is not served. Leave it out, and sleep in the script")
            match = _match(rf"([0-9]{{1,18}})(?:_(?:{_N}|\*))?", target, f"a job's id, as in {kind}:123")
            jobs.append((_CONDITIONS[kind], int(match[1]), int(match[2]) if match[2] else None))
    return Dependency(value, tuple(jobs), "singleton" in map(str.lower, items))


def distribution(value: str) -> str:
    """What follows a colon is about the cores within a node, to which tasks are not bound."""
    first = _match(r"(block|cyclic|\*)(:[\w*]+){0,2}(,(no)?pack)?", value, "block or cyclic")[1].lower()
    return "block" if first == "*" else first


def exclusive(value: str) -> str:
    raise ValueError("sharing only with some jobs is not served. Give --exclusive no value, or use a pool")


def gpu_binding(value: str) -> str:
    advice = "closest or none. To give each task its own GPUs, use --gpus-per-task"
    return _match("(verbose,)?(closest|none)|verbose", value, advice)[0]


def mpi(value: str) -> str:
    if value != "none":
        raise ValueError("srun does not set up MPI. Start the program with mpirun")
    return value

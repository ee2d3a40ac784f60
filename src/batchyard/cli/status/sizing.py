"""Says when what a job's tasks asked for was far from what they used."""

import math
from collections.abc import Iterable, Iterator
from itertools import islice

from batchyard.cli.output.display import counted
from batchyard.model.replies.usage import RequestUsage
from batchyard.model.sizes import GIB, MIB, format_bytes

_MOST_SENTENCES = 4
_TOO_MANY_CORES, _TOO_FEW_CORES = 2.5, 1.75
_TOO_MUCH_MEMORY = 4
_LEAST_WASTED_MEMORY = 512 * MIB
_HEADROOM = 1.25


def advice(requests: Iterable[RequestUsage], *, slots_are_cores: bool) -> list[str]:
    """Less is advised only if every task succeeded, as one that failed may not have reached its work."""

    def sentences() -> Iterator[str | None]:
        for request in requests:
            yield _of_cores(request) if slots_are_cores else None
            yield _of_memory(request)

    return list(islice(filter(None, sentences()), _MOST_SENTENCES))


def _of_cores(request: RequestUsage) -> str | None:
    asked, used = request.slots, request.cores
    if used is None:
        return None
    fact = f"{counted(request.tasks, 'task')} asked for {counted(asked, 'core')} and used {_up_to(request)}{used:.1f}"
    # A tenth over a whole number is a helper thread, or the error of measuring.
    fitting = max(math.ceil(used - 0.1), 1)
    if used >= asked * _TOO_FEW_CORES:
        return f"{fact} on average, which slows other work down. Ask for {fitting} with --cpus."
    if used * _TOO_MANY_CORES <= asked and fitting < asked and request.succeeded == request.tasks:
        return f"{fact} on average. With --cpus {fitting}, more could run at once."
    return None


def _of_memory(request: RequestUsage) -> str | None:
    asked, peak, tasks = request.memory, request.peak_memory, counted(request.tasks, "task")
    if request.succeeded < request.tasks:
        return None
    used, fitting = f"used {_up_to(request)}{format_bytes(peak)}", _as_flag(peak * _HEADROOM)
    if request.out_of_memory:
        outgrown = counted(request.out_of_memory, "task")
        return f"{outgrown} ran out of memory at first, and then {used}. With --memory {fitting}, one try would do."
    if peak * _TOO_MUCH_MEMORY <= asked and asked - peak >= _LEAST_WASTED_MEMORY:
        fact = f"{tasks} asked for {format_bytes(asked)} of memory and {used}"
        return f"{fact}. With --memory {fitting}, more could run at once."
    return None


def _up_to(request: RequestUsage) -> str:
    return "up to " * (request.tasks > 1)


def _as_flag(size: float) -> str:
    return f"{math.ceil(size / GIB)}G" if size > 900 * MIB else f"{math.ceil(size / (100 * MIB))}00M"

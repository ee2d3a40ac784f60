"""What a job of `sbatch` records about itself, for its wrapper and for the commands that list it."""

import binascii
import json
import zlib
from collections.abc import Iterable, Mapping
from typing import Any, NamedTuple, Self

# The record is both an item of the job's metadata and a variable of its tasks.
METADATA = "batchyard.slurm"
VARIABLE = "BATCHYARD_SLURM_JOB"
# The script is in the job's secret variables, whose names are this and 0, 1, 2 and so on.
SCRIPT_PREFIX = "BATCHYARD_SLURM_SCRIPT_"
# The only task of a job that is no array. An array's tasks are named by their indexes.
BATCH_TASK = "batch"
# The roles in a job of several nodes: one member that runs the script, and the others in the background.
FIRST_ROLE, OTHER_ROLE = "batch", "node"

# Linux takes no variable of over 128 KiB.
_PIECE = 120_000


class JobRecord(NamedTuple):
    """Anyone who may list the job can read this, so it holds no variable's value and none of the script."""

    name: str
    user: str
    submit_dir: str
    submit_host: str
    work_dir: str
    # The script's absolute path. It is empty for --wrap and for standard input.
    command: str = ""
    # Patterns as they were given, relative to `work_dir`. Empty means the default.
    output: str = ""
    error: str = ""
    input: str = ""
    append: bool = False
    # No files: the script keeps the task's own streams or terminal, as for `srun` outside a job.
    is_attached: bool = False
    # One entry for each node, the script's first.
    tasks_per_node: tuple[int, ...] = (1,)
    cpus_per_node: tuple[int, ...] = (1,)
    gpus_per_node: tuple[int, ...] = (0,)
    # In MiB. Empty if none was asked for.
    memory_per_node: tuple[int, ...] = ()
    # From here to `gpus`, None unless the option was given, as that decides which variables a job gets.
    ntasks: int | None = None
    ntasks_per_node: int | None = None
    cpus_per_task: int | None = None
    mem: int | None = None
    mem_per_cpu: int | None = None
    mem_per_gpu: int | None = None
    cpus_per_gpu: int | None = None
    gpus_per_task: int | None = None
    gpus_on_each_node: int | None = None
    gpus: int | None = None
    # In seconds.
    time_limit: int | None = None
    # The signal's number, how many seconds before the limit it is sent, and whether only to the script.
    signal: tuple[int, int, bool] | None = None
    requeue: bool = True
    # The indexes as ascending (first, last, step), and the N of %N.
    array: tuple[tuple[int, int, int], ...] = ()
    throttle: int | None = None
    dependency: str = ""
    # ALL, NONE or names, without the values that --export gave. `sbatch` has already applied it.
    export: str = "ALL"
    comment: str = ""
    account: str = ""
    qos: str = ""
    wckey: str = ""

    @property
    def indexes(self) -> list[int]:
        return [index for first, last, step in self.array for index in range(first, last + 1, step)]

    def raw_id(self, job_id: int, index: int) -> int:
        """An array takes a number for each element, in order, and the first is also the array's."""
        return job_id + sum(len(range(first, min(last + 1, index), step)) for first, last, step in self.array)

    def encode(self) -> str:
        defaults = self._field_defaults
        given = {key: value for key, value in self._asdict().items() if key not in defaults or value != defaults[key]}
        return json.dumps(given, separators=(",", ":"))

    @classmethod
    def decode(cls, text: str) -> Self:
        return cls(**{key: _frozen(value) for key, value in json.loads(text).items()})


def _frozen(value: Any) -> Any:
    return tuple(map(_frozen, value)) if isinstance(value, list) else value


def record_in(metadata: Iterable[Mapping[str, str]]) -> JobRecord | None:
    """None for a job that `sbatch` did not make, even if its author used the same name for something else."""
    try:
        return next((JobRecord.decode(item["value"]) for item in metadata if item["name"] == METADATA), None)
    except (ValueError, TypeError, AttributeError, RecursionError):
        return None


def pack_script(script: bytes, arguments: Iterable[bytes]) -> dict[str, str]:
    # A script has no NUL, and nor has an argument.
    text = binascii.b2a_base64(zlib.compress(b"\0".join((script, *arguments))), newline=False).decode()
    starts = range(0, len(text), _PIECE)
    return {f"{SCRIPT_PREFIX}{number}": text[start : start + _PIECE] for number, start in enumerate(starts)}


def take_script(variables: dict[str, str]) -> tuple[bytes, list[bytes]]:
    """The script and its arguments, which are removed from the variables."""
    pieces: list[str] = []
    while (piece := variables.pop(f"{SCRIPT_PREFIX}{len(pieces)}", None)) is not None:
        pieces.append(piece)
    script, *arguments = zlib.decompress(binascii.a2b_base64("".join(pieces))).split(b"\0")
    return script, arguments

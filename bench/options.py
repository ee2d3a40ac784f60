"""The sizes of a run. The defaults are those that the targets are set for."""

import argparse
from dataclasses import dataclass, field, fields


def positive(text: str) -> int:
    if int(text) < 1:
        raise argparse.ArgumentTypeError("must be at least 1")
    return int(text)


def _positive_real(text: str) -> float:
    if not 0 < float(text) < float("inf"):
        raise argparse.ArgumentTypeError("must be above 0")
    return float(text)


def _size(default: float, meaning: str):
    return field(default=default, metadata={"help": meaning})


@dataclass(frozen=True)
class Sizes:
    command_rounds: int = _size(3, "the whole commands: rounds")
    printing: int = _size(2000, "printing: tasks")
    returning: int = _size(1000, "returning: tasks")
    shipping: int = _size(1000, "shipping: tasks")
    shipped_files: int = _size(500, "shipping: files in the folder")
    gathering: int = _size(20_000, "gathering: files")
    following: int = _size(1000, "following: megabytes")
    starts: int = _size(15, "starting, sweep and history: samples of a short command")
    swept: int = _size(1_000_000, "sweep: tasks")
    completed: int = _size(100_000, "history: jobs")
    tasks: int = _size(5000, "throughput: tasks in a run; soak: tasks in a job")
    rounds: int = _size(5, "throughput, chain and restart: rounds; blobs: the same, up to 3")
    peer_rounds: int = _size(2, "throughput: how many of the rounds include the peers")
    links: int = _size(300, "chain: tasks")
    queued: int = _size(1_000_000, "queue: tasks, 1,000 or more, with check-points at a hundredth and a tenth")
    reads: int = _size(31, "queue: samples of each read at a check-point")
    stored: int = _size(1_000_000, "restart: finished tasks")
    doomed: int = _size(100_000, "delete: tasks in the job that is removed")
    directories: int = _size(10_000, "delete: how many tasks of the finished job really run")
    watch: float = _size(2.0, "delete: the fewest seconds for which the other job is watched")
    rest: float = _size(20.0, "idle and running: seconds")
    core_scale: float = _size(1.0, "core: a factor for its sizes")
    blob_megabytes: int = _size(1000, "blobs: the large blob")
    blobs: int = _size(2000, "blobs: small blobs")
    listed: int = _size(100_000, "blobs: those in the large container, of which a page has a hundredth")
    jobs: int = _size(40, "soak: jobs")

    @classmethod
    def add_to(cls, parser: argparse.ArgumentParser) -> None:
        for size in fields(cls):
            parser.add_argument(
                f"--{size.name.replace('_', '-')}",
                type=positive if size.type is int else _positive_real,
                default=size.default,
                metavar="N",
                help=f"{size.metadata['help']} (default: %(default)s)",
            )

    @classmethod
    def given(cls, arguments: argparse.Namespace) -> "Sizes":
        return cls(**{size.name: getattr(arguments, size.name) for size in fields(cls)})

"""Measure Batchyard's speed and scale, print the figures as Markdown, and fail if one misses its target."""

import argparse
import os
import platform
import shutil
import sys
import tempfile
import time
from functools import partial
from pathlib import Path

from bench import chain, core, delete, idle, peers, queue, restart, running, sharing, soak, throughput
from bench.commands import races, starts
from bench.options import Sizes
from bench.report import Verdict, at_least, at_most, show_verdicts

_AZURITE = Path(__file__).parents[1] / ".node/has-azurite"


def _simulated(_: Path, sizes: Sizes) -> list[Verdict]:
    costs, packings = core.measure(sizes.core_scale), core.measure_packing(sizes.core_scale)
    return [
        *(at_most(f"Cost of a placement: {name}", costs[name], 3 if core.CASES[name].sizes else 2) for name in costs),
        *(at_least(f"Part in use while work waits: {name}", part, 0.9) for name, part in packings.items()),
    ]


def _shared(_: Path, sizes: Sizes) -> list[Verdict]:
    scale = sizes.core_scale
    costs = {name: sharing.cost_ratio(case, scale) for name, case in sharing.CASES.items()}
    return [
        at_most("Tasks of a long queue that start before another user's", sharing.starts_before_a_newcomer(scale), 0),
        at_most("Distance of a share from its weight", 100 * sharing.share_error(scale), 5, "%"),
        *(at_most(f"Cost of a placement among many users: {name}", ratio, 2) for name, ratio in costs.items()),
    ]


def _blobs(directory: Path, sizes: Sizes, *, with_azurite: bool = True) -> list[Verdict]:
    # No other part needs an Azure SDK.
    from bench import blobs

    return blobs.measure(directory, sizes, with_azurite=with_azurite)


# Those that delete come last, as a file system makes new files more slowly for a while afterwards.
PARTS = {
    "starting": starts.measure_commands,
    "printing": partial(races.measure, races.printing),
    "returning": partial(races.measure, races.returning),
    "gathering": partial(races.measure, races.gathering),
    "following": partial(races.measure, races.following),
    "throughput": throughput.measure,
    "chain": chain.measure,
    "queue": queue.measure,
    "sweep": starts.measure_sweep,
    "restart": restart.measure,
    "history": starts.measure_history,
    "core": _simulated,
    "sharing": _shared,
    "idle": idle.measure,
    "running": running.measure,
    "blobs": _blobs,
    "shipping": partial(races.measure, races.shipping),
    "delete": delete.measure,
    "soak": soak.measure,
}


def _part(name: str) -> str:
    if name not in PARTS:
        raise argparse.ArgumentTypeError(f"{name!r} is not one of {', '.join(PARTS)}")
    return name


def _parse() -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog="python -m bench", description=__doc__)
    parser.add_argument(
        "parts",
        nargs="*",
        type=_part,
        default=[name for name in PARTS if name != "soak"],
        metavar="PART",
        help=f"any of {', '.join(PARTS)} (default: all but soak)",
    )
    parser.add_argument("--no-peers", action="store_true", help="leave out HyperQueue, Ray, Dask and Azurite")
    Sizes.add_to(parser)
    arguments = parser.parse_args()
    if "throughput" in arguments.parts and not arguments.no_peers and not peers.INSTALLED.exists():
        parser.error("the peers are not installed: run `make .venv-peers/has-peers`, or give --no-peers")
    if "blobs" in arguments.parts and not arguments.no_peers and not _AZURITE.exists():
        parser.error("Azurite is not installed: run `make .node/has-azurite`, or give --no-peers")
    if {"printing", "returning"} & set(arguments.parts) and not shutil.which("parallel"):
        parser.error("GNU parallel is not installed: on Debian, run `apt-get install parallel`")
    return arguments


def main() -> None:
    arguments = _parse()
    sizes = Sizes.given(arguments)
    parts = PARTS | {
        "throughput": partial(throughput.measure, peers={} if arguments.no_peers else peers.RUNNERS),
        "blobs": partial(_blobs, with_azurite=not arguments.no_peers),
    }
    cores, load = len(os.sched_getaffinity(0)), os.getloadavg()[0]
    print(f"{cores} cores, load {load:.1f}, Python {platform.python_version()}, files in {tempfile.gettempdir()}.")
    if sizes != Sizes():
        print("The targets are set for the default sizes, and these are others.")
    verdicts = []
    with tempfile.TemporaryDirectory(prefix="batchyard-bench-") as root:
        for name in dict.fromkeys(arguments.parts):
            start = time.perf_counter()
            (directory := Path(root, name)).mkdir()
            verdicts += parts[name](directory, sizes)
            print(f"\n{name} took {time.perf_counter() - start:.0f} s", file=sys.stderr)
        show_verdicts(verdicts)
    if missed := sum(not verdict.met for verdict in verdicts):
        sys.exit(f"\nMissed {missed} of {len(verdicts)} targets.")


if __name__ == "__main__":
    main()

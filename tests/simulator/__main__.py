"""Runs a range of seeds, both ends included, and shows the first that fails."""

import argparse
import gc
import sys
import traceback
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context

from tests.simulator.history import digest
from tests.simulator.simulation import simulate

_SEEDS_PER_PROGRESS_LINE = 500


def main():
    parser = argparse.ArgumentParser(prog="python -m tests.simulator", description=__doc__)
    parser.add_argument("first", type=int)
    parser.add_argument("last", type=int, nargs="?")
    parser.add_argument("--jobs", type=int, default=1, metavar="N", help="how many processes share the seeds")
    parser.add_argument("--digests", action="store_true", help="print a digest of each seed's decisions instead")
    arguments = parser.parse_args()
    seeds = range(arguments.first, (arguments.last or arguments.first) + 1)
    if arguments.jobs < 1 or not seeds:
        parser.error("--jobs must be at least 1" if seeds else "the last seed is before the first")
    gc.freeze()
    show, run = (print_digests, digest_of) if arguments.digests else (report, failure_of)
    if arguments.jobs == 1:
        return show(seeds, map(run, seeds))
    with ProcessPoolExecutor(arguments.jobs, get_context("fork")) as workers:
        return show(seeds, workers.map(run, seeds))


def digest_of(seed):
    return digest(simulate(seed).commits)


def print_digests(seeds, digests):
    for seed, each in zip(seeds, digests, strict=True):
        print(seed, each, flush=True)


def failure_of(seed):
    """In one line and in full, or None if the seed passes."""
    try:
        simulate(seed)
    except Exception as failure:
        return f"{failure!r:.200}", traceback.format_exc()
    return None


def report(seeds, failures):
    failed = 0
    for done, (seed, failure) in enumerate(zip(seeds, failures, strict=True), start=1):
        if failure is not None:
            line, in_full = failure
            if not failed:
                print(in_full, file=sys.stderr, end="")
            print(f"seed {seed}: {line}", flush=True)
            failed += 1
        if done % _SEEDS_PER_PROGRESS_LINE == 0 and done < len(seeds):
            print(f"{done} of {len(seeds)} seeds run, {failed} failed", flush=True)
    print(f"{len(seeds) - failed} of {len(seeds)} seeds passed")
    return 1 if failed else 0


sys.exit(main())

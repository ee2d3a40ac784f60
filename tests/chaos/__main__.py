"""Mixed work on real processes, under kills, cuts and power losses: python -m tests.chaos --seed N --kills N."""

import argparse
import random
import shutil
import signal
import sys
import tempfile
import time
from collections import Counter
from functools import partial
from pathlib import Path

from tests.chaos.evidence import CUT, POWER, SHORT_CUT
from tests.chaos.judge import judge
from tests.chaos.local import LocalTarget
from tests.chaos.trial import run_trial
from tests.support.hosts import is_offline

_MOST_SHOWN = 30
_STOP_SIGNALS = (signal.SIGINT, signal.SIGTERM, signal.SIGHUP)


def main():
    parser = argparse.ArgumentParser(prog="python -m tests.chaos", description=__doc__)
    parser.add_argument("--seed", type=int, default=random.randrange(1_000_000), help="default: a new one")
    parser.add_argument("--kills", type=int, help="faults of any kind (default: 100, and 24 with --cluster)")
    parser.add_argument("--cluster", action="store_true", help="on Ray, with hosts made of namespaces")
    options = parser.parse_args()
    kills = (24 if options.cluster else 100) if options.kills is None else options.kills
    if kills < 1:
        parser.error("--kills must be at least 1")
    if options.cluster and not is_offline():
        parser.error("--cluster runs only through tests/support/offline.sh")
    directory = Path(tempfile.mkdtemp(prefix="batchyard-chaos-"))
    for number in _STOP_SIGNALS:
        if signal.getsignal(number) != signal.SIG_IGN:
            signal.signal(number, partial(_stop, directory))
    print(f"Seed {options.seed}, in {directory}", flush=True)

    began = time.monotonic()
    target = _ray_target(directory / "network") if options.cluster else LocalTarget(directory / "data")
    evidence = run_trial(directory, target, options.seed, kills, partial(print, flush=True))
    print(f"{summary(evidence)}; {time.monotonic() - began:.0f} s", flush=True)
    if findings := judge(evidence):
        (directory / "findings").write_text("\n".join(findings) + "\n")
        print(*findings[:_MOST_SHOWN], sep="\n")
        sys.exit(f"FAILED with seed {options.seed}: {len(findings)} findings. The evidence is in {directory}")
    shutil.rmtree(directory)
    print("Every promise held.")


def _ray_target(directory):
    # It loads gRPC, which a local run need not have.
    from tests.chaos.ray_cluster import RayTarget

    return RayTarget(directory)


def _stop(directory, number, _frame):
    """Leave through the target's exit, which a second signal must not cut short."""
    for each in _STOP_SIGNALS:
        signal.signal(each, lambda *_: None)
    sys.exit(f"Stopped by {signal.Signals(number).name}, with no verdict. The records are in {directory}")


def summary(evidence):
    kills = Counter(kill.victim for kill in evidence.kills)
    outages = Counter(outage.kind for outage in evidence.outages)
    faults = f"{kills['server']} servers and {kills['agent']} agents killed"
    if outages:
        faults += f", {outages[SHORT_CUT]} short and {outages[CUT]} long cuts, {outages[POWER]} power losses"
    tasks = sum(len(job.tasks) for job in evidence.jobs.values())
    requeues = sum(result.requeues for result in evidence.results.values())
    return (
        f"{faults}; {len(evidence.jobs)} jobs, {tasks} tasks, "
        f"{len(evidence.runs)} runs, {requeues} requeues, {len(evidence.events)} events"
    )


if __name__ == "__main__":
    main()

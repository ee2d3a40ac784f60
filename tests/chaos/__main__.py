"""Mixed work on real processes, while the server and the agent are killed: python -m tests.chaos --seed N --kills N."""

import argparse
import random
import shutil
import sys
import tempfile
import time
from collections import Counter
from pathlib import Path

from tests.chaos.judge import judge
from tests.chaos.trial import run_trial

_MOST_SHOWN = 30


def main():
    parser = argparse.ArgumentParser(prog="python -m tests.chaos", description=__doc__)
    parser.add_argument("--seed", type=int, default=random.randrange(1_000_000), help="default: a new one")
    parser.add_argument("--kills", type=int, default=100, help="a kill of both at once counts as one (default: 100)")
    options = parser.parse_args()
    if options.kills < 1:
        parser.error("--kills must be at least 1")
    directory = Path(tempfile.mkdtemp(prefix="batchyard-chaos-"))
    print(f"Seed {options.seed}, in {directory}", flush=True)

    began = time.monotonic()
    evidence = run_trial(directory, options.seed, options.kills)
    print(f"{summary(evidence)}; {time.monotonic() - began:.0f} s")
    if findings := judge(evidence):
        (directory / "findings").write_text("\n".join(findings) + "\n")
        print(*findings[:_MOST_SHOWN], sep="\n")
        sys.exit(f"FAILED with seed {options.seed}: {len(findings)} findings. The evidence is in {directory}")
    shutil.rmtree(directory)
    print("Every promise held.")


def summary(evidence):
    kills = Counter(kill.victim for kill in evidence.kills)
    tasks = sum(len(job.tasks) for job in evidence.jobs.values())
    requeues = sum(result.requeues for result in evidence.results.values())
    return (
        f"{kills['server']} servers and {kills['agent']} agents killed; {len(evidence.jobs)} jobs, {tasks} tasks, "
        f"{len(evidence.runs)} runs, {requeues} requeues, {len(evidence.events)} events"
    )


if __name__ == "__main__":
    main()

"""Times `sbatch` beside Debian's Slurm, and `squeue` and `sacct` behind many finished jobs. It takes root."""

import argparse
import os
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from bench.account import install_commands, serving
from bench.history import copy_finished_job
from bench.options import positive
from bench.report import Verdict, at_least, at_most, show_table, show_verdicts

_DEBIAN = Path(__file__).parents[1] / "tests/support/slurm.sh"
# By default Slurm puts scheduling off for up to 3 seconds, which a site with many short jobs would change.
_TUNINGS = {
    "Slurm, as it comes": "",
    "Slurm, tuned for short jobs": "SchedulerParameters=batch_sched_delay=0,sched_min_interval=0,sched_interval=1",
}
# Prints the times of the start, the last submission and the end, and then how many jobs succeeded.
_WORKLOAD = """
set -eu
date +%s.%N
for _ in $(seq "$0"); do sbatch --quiet --wrap true; done
date +%s.%N
while [ -n "$(squeue --noheader)" ]; do sleep 0.25; done
date +%s.%N
for _ in $(seq 30); do
    count=$(sacct -X --noheader --starttime now-1days --format state | grep -c COMPLETED || true)
    [ "$count" = "$0" ] && break
    sleep 1
done
echo "$count"
"""
_QUERIES = ("squeue", "sacct", "sacct -j 1", "sacct --name wanted --starttime now-7days")
# What "the same" allows for the drift of a machine's speed.
_SAME = 1.2


def _environment(directory: Path, data: Path) -> dict[str, str]:
    return {"PATH": f"{directory / 'bin'}:{os.defpath}", "HOME": str(directory), "BATCHYARD_DATA": str(data)}


def _time_jobs(folder: Path, jobs: int, environment: dict[str, str], *before: Path) -> tuple[float, float]:
    """Seconds until all are submitted, and until all have ended."""
    folder.mkdir()
    output = subprocess.check_output([*before, "sh", "-c", _WORKLOAD, str(jobs)], cwd=folder, env=environment)
    start, submitted, end, succeeded = map(float, output.split())
    if succeeded != jobs:
        raise RuntimeError(f"{succeeded:.0f} of {jobs} jobs succeeded in {folder.name}")
    return submitted - start, end - start


def _rates(directory: Path, arguments: argparse.Namespace) -> list[Verdict]:
    jobs, data = arguments.jobs, directory / "busy"
    with serving(data):
        times = {"Batchyard": _time_jobs(directory / "Batchyard", jobs, _environment(directory, data))}
    node = {"PATH": os.defpath, "NODES": "1", "NODE_CPUS": str(len(os.sched_getaffinity(0)))}
    for name, tuning in _TUNINGS.items():
        times[name] = _time_jobs(directory / name, jobs, node | {"TUNING": tuning}, _DEBIAN)
    show_table(
        (f"{jobs:,} jobs", "Seconds to submit", "Seconds to finish", "Jobs/s"),
        ([name, f"{added:.1f}", f"{ended:.1f}", f"{jobs / ended:.2f}"] for name, (added, ended) in times.items()),
    )
    ratio = times["Slurm, as it comes"][1] / times["Batchyard"][1]
    return [at_least(f"{jobs:,} jobs of sbatch: rate, to that of Slurm as it comes", ratio, 5)]


def _queries(directory: Path, arguments: argparse.Namespace) -> list[Verdict]:
    def run(data: Path, line: str) -> float:
        start = time.perf_counter()
        subprocess.run(line.split(), cwd=directory, env=_environment(directory, data), check=True, capture_output=True)
        return (time.perf_counter() - start) * 1000

    new, old = directory / "new", directory / "old"
    for data in (new, old):
        with serving(data):
            run(data, "sbatch --wait --job-name wanted --wrap true")
            run(data, "sbatch --wait --wrap true")
            run(data, "sbatch --hold --wrap true")
    copy_finished_job(old, "2", arguments.finished)
    medians = {}
    with serving(new), serving(old) as (_, client):
        client.get(f"/jobs/{3 + arguments.finished}")
        for line in _QUERIES:
            turns = [(run(new, line), run(old, line)) for _ in range(arguments.reads)]
            medians[line] = [statistics.median(samples) for samples in zip(*turns, strict=True)]
    many = f"{arguments.finished:,} finished jobs"
    rows = ([f"`{line}`", *(f"{each:.0f}" for each in pair)] for line, pair in medians.items())
    show_table(("Command", "ms with 3 jobs", f"ms with {many} more"), rows)
    return [at_most(f"{line}: time with {many}, to that without", b / a, _SAME) for line, (a, b) in medians.items()]


def main() -> None:
    parts = {"rates": _rates, "queries": _queries}
    parser = argparse.ArgumentParser(prog="python -m bench.slurm", description=__doc__)
    parser.add_argument("--only", choices=parts, help="run one part")
    parser.add_argument("--jobs", type=positive, default=500, metavar="N", help="rates: jobs (default: 500)")
    parser.add_argument("--finished", type=positive, default=100_000, metavar="N", help="queries: jobs (100,000)")
    parser.add_argument("--reads", type=positive, default=15, metavar="N", help="queries: samples of each (15)")
    arguments = parser.parse_args()
    print(f"{len(os.sched_getaffinity(0))} cores, load {os.getloadavg()[0]:.1f}.")
    with tempfile.TemporaryDirectory(prefix="batchyard-bench-") as root:
        install_commands(Path(root, "bin"))
        chosen = [arguments.only] if arguments.only else parts
        verdicts = [verdict for name in chosen for verdict in parts[name](Path(root), arguments)]
    show_verdicts(verdicts)
    sys.exit(not all(verdict.met for verdict in verdicts))


if __name__ == "__main__":
    main()

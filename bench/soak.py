"""Runs job after job and deletes each, to show that nothing grows."""

import statistics
from functools import partial
from pathlib import Path

from bench.account import PATIENCE, add_job, is_erased, prepare, server_and_agent, serving, time_tasks
from bench.options import Sizes
from bench.report import Verdict, at_most, show_table
from bench.usage import MEGABYTE, disk_megabytes
from tests.support.server import ServerProcess
from tests.support.waiting import wait_for

_GROWTH_LIMIT = 1.1


def measure(directory: Path, sizes: Sizes) -> list[Verdict]:
    samples = []
    with serving(directory / "data") as (server, client):
        prepare(client, "soak")
        for job in (f"job-{number}" for number in range(sizes.jobs)):
            add_job(client, job, pool="soak")
            time_tasks(client, job, sizes.tasks)
            client.request("DELETE", f"/jobs/{job}")
            wait_for(partial(is_erased, server, client, job), PATIENCE)
            samples.append(_sample(server))
    quarter = max(sizes.jobs // 4, 1)
    # In the first quarter the caches and the log of events are still filling.
    early, late = _medians(samples[: 2 * quarter][-quarter:]), _medians(samples[-quarter:])
    columns = (samples[0], early, late, samples[-1])
    show_table(
        ("After each deletion (sizes in MB)", "First job", "Second quarter", "Last quarter", "Last job"),
        [(name.capitalize(), *(f"{column[name]:.1f}" for column in columns)) for name in early],
    )
    subject = f"{sizes.jobs * sizes.tasks:,} tasks run and deleted"
    return [at_most(f"{subject}: {name}, late to early", late[name] / early[name], _GROWTH_LIMIT) for name in early]


def _sample(server: ServerProcess) -> dict[str, float]:
    sample = {}
    for name, process in server_and_agent(server).items():
        sample[f"{name} memory"] = process.memory_info().rss / MEGABYTE
        sample[f"{name} descriptors"] = process.num_fds()
    return sample | {"disk use": disk_megabytes(server.data)}


def _medians(samples: list[dict[str, float]]) -> dict[str, float]:
    return {name: statistics.median(sample[name] for sample in samples) for name in samples[0]}

"""An endless stream of small tasks in two pools of one machine, and one large task that must start all the same.
In a cluster, two endless streams that compete for cores must also both go on.

The other seeds end in a calm, in which whatever starved gets its turn. Here the stream never lets up.
"""

from contextlib import closing
from itertools import count
from random import Random

from batchyard.model.sizes import GIB
from batchyard.model.specs.runs import DEFAULT_POOL, RunSettings
from tests.core.cluster import Cluster
from tests.core.runs import change_machine
from tests.core.yard import Yard, gang_of
from tests.simulator.agent import SUBMITTER

_SLOTS = 8
_BACKLOG = 2
# What the small tasks ask for, and the large one.
CONTESTS = {
    "memory": ([{"memory": "1G"}, {"memory": "2G"}, {"memory": "3G"}], {"memory": "7G"}),
    "GPUs": ([{"gpus": 1}], {"gpus": 2}),
    "a whole GPU": ([{"gpus": 0.25}, {"gpus": 0.3}, {"gpus": 0.5}], {"gpus": 1}),
    "a large share": ([{"gpus": 0.25}, {"gpus": 0.3}], {"gpus": 0.9}),
    "both": ([{"gpus": 0.5}, {"memory": "2G"}, {"memory": "1G", "gpus": 1}], {"memory": "6G", "gpus": 2}),
}


def contend(contest, seed):
    random, (small, large), ids = Random(seed), CONTESTS[contest], count()
    yard = Yard()
    with closing(yard.store):
        change_machine(yard, cores=_SLOTS, memory=8 * GIB, gpus=("0", "1"))
        yard.add_pool(nodes=2, slots=_SLOTS // 2)
        settings = {"pool": {}, DEFAULT_POOL: {"run": RunSettings(cwd="/project", submitter=SUBMITTER)}}
        for pool, more in settings.items():
            yard.add_job(pool, pool, **more)
        home = list(settings)[seed % 2]
        yard.add_job("large", home, **settings[home])

        def top_up():
            for pool in settings:
                while yard.core.state.job(pool).record.task_counts.active < _BACKLOG:
                    yard.add_tasks(f"t{next(ids)}", job=pool, **random.choice(small))

        top_up()
        yard.add_tasks("large", job="large", **large)
        # All that runs may have to end first, and so may what was queued before it.
        for _ in range(len(yard.running) + len(settings) * _BACKLOG):
            if "large" in yard.running:
                return
            # Nothing runs for ever, so the oldest ends first.
            yard.finish(next(iter(yard.running)))
            top_up()
        assert "large" in yard.running, f"a large task starves, in the contest for {contest} with seed {seed}"


# The slots of a client's pool on each node, and what its tasks and those of the default pool ask for.
RIVALRIES = {
    "whole machines against cores": (1, {}, {}),
    "thirds against cores": (3, {}, {}),
    "hundredths against several cores": (100, {"required_slots": 7}, {"required_slots": 4}),
    "halves against memory": (2, {}, {"memory": "1G"}),
    "memory against memory": (8, {"memory": "3G"}, {"memory": "5G"}),
    "gangs against cores": (2, {"gang": gang_of(3)}, {}),
    "quarters against a gang on all cores": (4, {}, {"gang": gang_of(20, oversubscribe=True)}),
}
# Each pool must start a task before all that runs has ended so many times.
_PATIENCE = 3


def compete(rivalry, seed):
    """One pool's whole queue is older than the other's."""
    random, (slots, *sizes) = Random(seed), RIVALRIES[rivalry]
    cluster = Cluster(0)
    with closing(cluster.store):
        for cores in (4, 6):
            cluster.add_host(cores=cores, memory=8 * GIB)
        cluster.add_pool(nodes=2, slots=slots)
        pools = [
            ("pool", sizes[0], {}),
            (DEFAULT_POOL, sizes[1], {"run": RunSettings(cwd="/project", submitter=SUBMITTER)}),
        ]
        for pool, size, settings in pools[:: 1 if seed % 2 else -1]:
            cluster.add_job(pool, pool, **settings)
            cluster.add_tasks(*(f"{pool}{number}" for number in range(60)), job=pool, **size)
        for _ in range(2):
            jobs = [cluster.core.state.job(pool).record for pool, *_ in pools]
            waiting = [job.task_counts.active for job in jobs]
            for _ in range(_PATIENCE):
                _end_all_that_runs(cluster, random)
                if all(job.task_counts.active < before for job, before in zip(jobs, waiting, strict=True)):
                    break
            else:
                raise AssertionError(f"a pool starves, with {rivalry} and seed {seed}")


def _end_all_that_runs(cluster, random):
    """One at a time, so that no machine falls empty by luck."""
    running = [(agent, process) for agent in cluster.agents for process in agent.workers]
    for agent, process in random.sample(running, len(running)):
        if process in agent.workers:
            cluster.end(agent, process, 0)
            cluster.exchange(ends=lambda agent: agent.dying)

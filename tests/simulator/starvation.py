"""An endless stream of small tasks in two pools of one machine, and one large task that must start all the same.

The other seeds end in a calm, in which whatever starved gets its turn. Here the stream never lets up.
"""

from contextlib import closing
from itertools import count
from random import Random

from batchyard.model.sizes import GIB
from batchyard.model.specs.runs import DEFAULT_POOL, RunSettings
from tests.core.runs import change_machine
from tests.core.yard import Yard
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

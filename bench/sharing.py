"""Fair share, on the real core and store, with the simulated agents of bench/core.py."""

import gc
from collections import Counter
from contextlib import closing
from statistics import median

from batchyard.core.account import users
from batchyard.core.jobs import job_operations, task_operations
from batchyard.model.specs.jobs import JobSpec, PoolInfo
from batchyard.model.specs.users import UserSpec
from bench import core
from bench.core import Case, Site

MANY_USERS = 100
_QUEUED = 100_000
_BATCH = 100
# Seven nodes of two slots, which these do not divide.
_WEIGHTS, _NODES = (1, 2, 3, 5), 7
_ENDS = 10_000
_ROUNDS, _PLACEMENTS = 5, 300

CASES = {
    "plain tasks": Case(),
    "gangs": Case(gangs=True),
    "unequal machines, memory and GPUs, two pools": Case(sizes=core.ALL_SIZES, is_cluster=True, has_rival=True),
}


class Newcomer(Site):
    def starts_before(self, queued: int) -> int:
        """How many tasks of a long queue, at the highest priority, start before one that another user adds later."""
        for job_id, priority, tasks in (("sweep", 1000, queued), ("late", -1000, 1)):
            self._apply(users.add, UserSpec(name=job_id, trusted=True))
            spec = JobSpec(id=job_id, priority=priority, pool_info=PoolInfo(pool_id="pool"))
            self._apply(job_operations.add_job, spec, max(self.core.state.users))
            for done in range(0, tasks, _BATCH):
                specs = [self._task(job_id) for _ in range(min(_BATCH, tasks - done))]
                self._apply(task_operations.add_tasks, job_id, specs)
        before, late = self.placed, self.core.state.job("late")
        while not late.placed and self.placed < before + queued:
            self.end_one()
        return self.placed - before - bool(late.placed)


def starts_before_a_newcomer(scale: float = 1.0) -> int:
    site = Newcomer(Case(), _NODES, 0)
    with closing(site.store):
        return site.starts_before(max(round(_QUEUED * scale), _BATCH))


def share_error(scale: float = 1.0) -> float:
    """How far the worst user's slot time is from what their weight is due, as a part of that."""
    site, held = Site(Case(), _NODES, len(_WEIGHTS), weights=_WEIGHTS), Counter[int]()
    with closing(site.store):
        for _ in range(max(round(_ENDS * scale), 300)):
            site.end_one()
            held.update(order.owner for order in site.core.state.orders.values() if order.slots)
    due = held.total() / sum(_WEIGHTS)
    return max(abs(held[user] / (due * weight) - 1) for user, weight in enumerate(_WEIGHTS, start=1))


def cost_ratio(case: Case, scale: float = 1.0) -> float:
    """A placement among a hundred jobs, when each has its own user, as a multiple of when all have the same."""
    jobs = max(round(MANY_USERS * min(scale, 1)), 10)
    sites = Site(case, jobs, jobs), Site(case, jobs, jobs, weights=(1,) * jobs)
    placements = max(round(_PLACEMENTS * scale), 10)
    for site in sites:
        site.place(2 * placements)
    gc.collect()
    rounds = [[core.cost(site, placements) for site in sites] for _ in range(_ROUNDS)]
    for site in sites:
        site.store.close()
    return median(many / one for one, many in rounds)


if __name__ == "__main__":
    for name, case in CASES.items():
        print(f"{cost_ratio(case):6.2f}  times the cost with {MANY_USERS} users: {name}")
    print(f"{share_error():6.1%}  from the weights at worst")
    print(f"{starts_before_a_newcomer():6}  of {_QUEUED:,} tasks start before another user's")

"""Gives a simulation users, whose weights and caps keep changing. It draws from a generator of its own."""

from random import Random

from batchyard.core.account import users
from batchyard.core.jobs import job_operations, schedules, submissions
from batchyard.core.pools import pool_operations
from batchyard.model.specs.users import Clearable, UserPatch, UserSpec

_CAPS = (Clearable.MAX_CORES, Clearable.MAX_MEMORY, Clearable.MAX_GPUS)


class Team:
    def __init__(self, seed, world):
        self._random, self._world = Random(seed), world
        self._has_caps = self._random.random() < 0.5
        for name in ("ada", "bob"):
            world.apply(users.add, UserSpec(name=name, trusted=True))

    def owner_for(self, operation):
        """The argument that names the owner, if the operation takes one. Most pools are open to all."""
        if operation is pool_operations.add_pool:
            return [self._random.choice((0, 0, 0, 0, 0, 0, 1))]
        has_owner = operation in (job_operations.add_job, submissions.submit, schedules.add_schedule)
        return [self._random.randrange(3)] if has_owner else []

    def change_a_user(self, agent):
        choose = self._random.choice
        patches = [UserPatch(weight=choose((0.5, 1, 3))), UserPatch(clear=_CAPS)]
        if self._has_caps:
            patches += [UserPatch(max_cores=choose((1, 2, 3, 6))) for _ in range(2)]
            patches += [UserPatch(max_gpus=choose((0, 1, 2))), UserPatch(max_memory=choose(("2G", "6G")))]
        self._world.apply(users.update, choose(("admin", "ada", "bob")), choose(patches))

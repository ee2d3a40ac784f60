"""Memory and shares of GPUs, for machines and for tasks. They have their own generator, and shift no other draw."""

from random import Random

from msgspec.structs import replace

from batchyard.model.sizes import GIB


class SizeMaker:
    def __init__(self, seed):
        self._random = Random(f"sizes {seed}")
        self._share_rate = self._random.choice((0, 0.3, 0.6))

    def equip(self, agent):
        agent.memory = self._random.choice((4, 8, 8, 12, 16)) * GIB
        if self._share_rate:
            agent.gpus = tuple(self._random.sample("0123", self._random.choice((1, 2, 2, 3))))

    def sized(self, task):
        share = self._random.choice((0.25, 0.3, 0.5, 0.5, 0.7))
        if task.gang:
            task = replace(task, gang=replace(task.gang, roles=tuple(self._with(share, r) for r in task.gang.roles)))
        return self._with(share, task)

    def runs_out(self, launch):
        return bool(launch.resources.memory) and self._random.random() < 0.25

    def _with(self, share, spec):
        memory = self._random.choice((None, None, None, "1G", "1G", "2G", "3G", "6G", "1G-4G", "3G-64G", "20G"))
        gpus = self._random.choice((share, share, share, 1)) if self._random.random() < self._share_rate else spec.gpus
        return replace(spec, memory=memory, gpus=gpus)

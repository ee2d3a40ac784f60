"""A client that asks for anything at any time, so that many of its requests are refused."""

from msgspec.structs import replace

from batchyard.core.explain import explain
from batchyard.core.jobs import job_operations, job_retry, schedules, task_operations
from batchyard.core.pools import node_operations, pool_operations
from batchyard.model.conditions import UNCONDITIONAL, Conditions
from batchyard.model.records import JobState, NodeIntent
from batchyard.model.specs.fields import TaskConstraints
from batchyard.model.specs.jobs import DisableOption, JobPatch, JobReplacement, JobRetry
from batchyard.model.specs.pools import DrainOption, NodeRemoval, PoolPatch, PoolProperties, Resize
from batchyard.model.specs.tasks import TaskSpec
from batchyard.model.times import UNLIMITED_TEXT
from tests.simulator.clients.specs import SpecMaker

# These can hide what came before them in the same commit from the checks.
LEADS_ITS_COMMIT = {
    job_operations.delete_job,
    job_operations.terminate_job,
    task_operations.delete_task,
    task_operations.reactivate_task,
    job_retry.retry_all,
    job_retry.retry_tasks,
    schedules.terminate_schedule,
    schedules.delete_schedule,
}


class Client(SpecMaker):
    def __init__(self, random, world, *, uniform, gang_share, has_gpus):
        super().__init__(random, world, uniform=uniform, gang_share=gang_share, has_gpus=has_gpus)
        # Each operation with its usual weight, and what makes its arguments.
        self._menu = {
            pool_operations.add_pool: (4, lambda: [self.pool_spec()]),
            pool_operations.update_pool: (1, lambda: [self._pool(), self._pool_update(), self._when()]),
            pool_operations.resize_pool: (3, lambda: [self._pool(), self._resize(), self._when()]),
            pool_operations.stop_resize: (1, lambda: [self._pool(), self._when()]),
            pool_operations.remove_nodes: (1, self._removal),
            pool_operations.delete_pool: (0.5, lambda: [self._pool(), self._when()]),
            node_operations.restart_node: (3, lambda: [*self._node(), self._restart(), self._one(*DrainOption)]),
            node_operations.disable_scheduling: (1, lambda: [*self._node(), self._one(*list(DrainOption)[:3])]),
            node_operations.enable_scheduling: (3, self._node),
            job_operations.add_job: (8, lambda: [self.job_spec()]),
            job_operations.update_job: (3, lambda: [self._job().id, self._job_update(), self._when()]),
            job_operations.disable_job: (2, lambda: [self._job().id, self._one(*DisableOption), self._when()]),
            job_operations.enable_job: (4, lambda: [self._job().id, self._when()]),
            job_operations.terminate_job: (
                1.5,
                lambda: [self._job().id, "UserTerminate", self._chance(0.3), self._when()],
            ),
            job_operations.delete_job: (3, lambda: [self._job().id, self._chance(0.3), self._when()]),
            task_operations.add_task: (15, lambda: [(job := self._open_job()).id, self._task_spec(job)]),
            task_operations.add_tasks: (
                12,
                lambda: [(job := self._open_job()).id, [self._task_spec(job) for _ in range(4)]],
            ),
            task_operations.update_task: (2, lambda: [*self._task(), self._constraints(), self._when()]),
            task_operations.terminate_task: (3, lambda: [*self._task(), self._when()]),
            task_operations.reactivate_task: (5, lambda: [*self._task(), self._when()]),
            job_retry.retry_all: (3, lambda: [self._job().id, JobRetry(), ""]),
            task_operations.delete_task: (5, lambda: [*self._task(), self._when()]),
            explain.explain_task: (2, self._task),
            explain.explain_job: (1, lambda: [self._job().id]),
        }
        self._menu |= self._more_operations()
        self._weights = [weight * self._one(0.1, 1, 1, 3) for weight, _ in self._menu.values()]

    def request(self):
        """An operation and its arguments."""
        (operation,) = self._random.choices(list(self._menu), self._weights)
        return operation, self._menu[operation][1]()

    def flood(self):
        first = self._random.randrange(100, 140)
        return self._open_job().id, [TaskSpec(id=f"n{n}", command_line="work") for n in range(first, first + 24)]

    def rivals(self):
        """A request for tasks that are likely to be admitted and to compete, or else for a job or pool to take them."""
        view = self._world.view
        peopled = {node.pool for node in view.nodes.values()}
        served = {key: job for key, job in view.jobs.items() if (pool := view.pool_of(job)) and pool.key in peopled}
        job = self._existing({key: job for key, job in served.items() if job.state is JobState.ACTIVE})
        if job is None or self._chance(0.1):
            return (
                (job_operations.add_job, self.job_spec())
                if self._chance(0.7)
                else (pool_operations.add_pool, self.pool_spec())
            )
        limit = self._one("PT5S", "PT20S", "PT10M", "PT1H", UNLIMITED_TEXT)
        constraints = TaskConstraints(max_wall_clock_time=limit, max_task_retry_count=self._one(0, 0, 1))
        plain = {"depends_on": None, "exit_conditions": None, "required_slots": 1, "constraints": constraints}
        specs = [replace(self._task_spec(job.spec), id=f"r{self._random.randrange(30)}", **plain) for _ in range(2)]
        return task_operations.add_tasks, job.spec.id, specs

    def _more_operations(self):
        return {}

    def _when(self):
        return Conditions(if_match="0x1") if self._chance(0.03) else UNCONDITIONAL

    def _open_job(self):
        job = self._existing({key: job for key, job in self._world.view.jobs.items() if job.state is JobState.ACTIVE})
        return job.spec if job else self._job()

    def _restart(self):
        return self._one(NodeIntent.REBOOT, NodeIntent.REIMAGE)

    def _pool_update(self):
        return self._one(
            PoolPatch(start_task=self._start_task()),
            PoolPatch(task_slots_per_node=self._one(1, 4), task_scheduling_policy=self._policy()),
            PoolProperties(start_task=self._start_task()),
        )

    def _resize(self):
        return Resize(
            target_dedicated_nodes=self._one(0, 1, 2, 3, 4),
            target_low_priority_nodes=self._one(None, 0, 1),
            node_deallocation_option=self._one(*DrainOption),
        )

    def _removal(self):
        pool_id, node_id = self._node()
        node_list = (node_id, self._node()[1])[: self._one(1, 2)]
        return [
            pool_id,
            NodeRemoval(node_list=node_list, node_deallocation_option=self._one(*DrainOption)),
            self._when(),
        ]

    def _job_update(self):
        settings = self._job_settings()
        name = self._one(*settings)
        return JobReplacement(**settings) if self._chance(0.3) else JobPatch(**{name: settings[name]})

"""Random pools, jobs and tasks. They draw on few ids, so they collide."""

from batchyard.model.specs.fields import TaskConstraints
from batchyard.model.specs.gangs import Framework, GangSpec, MultiInstanceSettings, Role
from batchyard.model.specs.jobs import (
    JobConstraints,
    JobSpec,
    OnAllTasksComplete,
    OnTaskFailure,
    PoolInfo,
    PreparationTask,
    ReleaseTask,
)
from batchyard.model.specs.pools import FillType, JobOrder, PoolSpec, SchedulingPolicy, StartTask
from batchyard.model.specs.tasks import (
    Affinity,
    Dependencies,
    DependencyAction,
    ExitCodeMapping,
    ExitConditions,
    ExitOptions,
    JobAction,
    TaskIdRange,
    TaskSpec,
)
from batchyard.model.times import UNLIMITED_TEXT

_POOL_IDS = ("p", "p", "P", "q")
_JOB_IDS = ("a", "A", "b", "c", "d")
_TASK_IDS = (*map(str, range(1, 21)), "02", "004", "x", "X", "y", "z", "jobpreparation")


class SpecMaker:
    def __init__(self, random, world, *, uniform, gang_share, has_gpus):
        """A uniform client seldom asks for what keeps tasks off prefetch."""
        self._random, self._world, self._plainness = random, world, 30 if uniform else 1
        self._gang_share, self._has_gpus = gang_share, has_gpus
        # In the seeds that have them, gives a task its memory and its shares of GPUs.
        self.sized = lambda task: task

    def pool_spec(self):
        return PoolSpec(
            id=self._one(*_POOL_IDS),
            target_dedicated_nodes=self._one(0, 1, 2, 2, 3) + (self._gang_share >= 0.2),
            target_low_priority_nodes=self._one(0, 0, 1),
            task_slots_per_node=self._one(1, 2, 3, 4, 4),
            task_scheduling_policy=self._policy(),
            start_task=self._start_task(),
        )

    def job_spec(self):
        preparation = PreparationTask(
            command_line="prepare",
            constraints=self._constraints(),
            wait_for_success=self._chance(0.7),
            rerun_on_node_reboot_after_success=self._chance(0.5),
        )
        release = ReleaseTask(command_line="release", retention_time=self._retention())
        preparation, release = self._one((None, None), (preparation, None), *[(preparation, release)] * 2)
        return JobSpec(
            id=self._one(*_JOB_IDS),
            uses_task_dependencies=self._chance(0.6),
            on_task_failure=OnTaskFailure.PERFORM_EXIT_OPTIONS if self._chance(0.2) else OnTaskFailure.NO_ACTION,
            job_preparation_task=preparation,
            job_release_task=release,
            **self._job_settings(),
        )

    def _one(self, *choices):
        return self._random.choice(choices)

    def _chance(self, probability):
        return self._random.random() < probability

    def _existing(self, records):
        """Mostly one of the records, and sometimes None."""
        return self._one(*records.values()) if records and self._chance(0.95) else None

    def _pool(self):
        pool = self._existing(self._world.view.pools)
        return pool.spec.id if pool else self._one(*_POOL_IDS)

    def _node(self):
        node = self._existing(self._world.view.nodes)
        return [self._world.view.pools[node.pool].spec.id, node.id] if node else [self._pool(), "node-000001"]

    def _job(self):
        job = self._existing(self._world.view.jobs)
        return job.spec if job else self.job_spec()

    def _task(self):
        task = self._existing(self._world.view.tasks)
        return [self._world.view.jobs[task.job].spec.id, task.id] if task else [self._job().id, self._one(*_TASK_IDS)]

    def _policy(self):
        return SchedulingPolicy(node_fill_type=self._one(*FillType), job_default_order=self._one(*JobOrder))

    def _start_task(self):
        retries, waits = self._one(0, 2, -1), self._chance(0.6)
        return self._one(None, StartTask(command_line="start", max_task_retry_count=retries, wait_for_success=waits))

    def _job_settings(self):
        time_limit = "PT1H" if self._chance(0.15) else UNLIMITED_TEXT
        return {
            "pool_info": PoolInfo(pool_id=self._pool()),
            "priority": self._one(0, 0, 0, 5, -5) if self._plainness == 1 else self._random.randrange(9),
            "max_parallel_tasks": self._one(*[-1, -1] * self._plainness, 1, 2),
            "on_all_tasks_complete": OnAllTasksComplete("terminatejob" if self._chance(0.2) else "noaction"),
            "constraints": JobConstraints(max_wall_clock_time=time_limit, max_task_retry_count=self._one(0, 0, 1)),
        }

    def _retention(self):
        return self._one("PT0S", "PT10S", "PT1H", "P7D")

    def _constraints(self):
        return TaskConstraints(
            max_wall_clock_time=self._one("PT5S", "PT10M", *[UNLIMITED_TEXT] * 4),
            retention_time=self._retention(),
            max_task_retry_count=self._one(None, 0, 2, -1),
        )

    def _task_spec(self, job):
        task = TaskSpec(
            id=self._one(*_TASK_IDS),
            command_line="work",
            required_slots=self._one(*[1] * 5 * self._plainness, 2, 2, 3),
            constraints=self._constraints(),
            depends_on=self._dependencies() if self._chance(0.4 if job.uses_task_dependencies else 0.02) else None,
            exit_conditions=self._exit_conditions(job) if self._chance(0.3) else None,
            affinity_info=Affinity(affinity_id=f"TVM:{self._node()[1]}") if self._chance(0.15) else None,
            gpus=self._gpus(),
            **(self._members() if self._chance(self._gang_share) else {}),
        )
        return self.sized(task)

    def _gpus(self):
        return self._one(*[None] * 4 * self._plainness, 0, 1, 1, 2) if self._has_gpus else None

    def _members(self):
        if self._chance(0.25):
            settings = MultiInstanceSettings(
                coordination_command_line="serve", number_of_instances=self._one(1, 2, 2, 3)
            )
            return {"multi_instance_settings": settings}
        roles = (
            Role(
                name=name,
                num_tasks=self._one(*[1, 2] * 6, 3, 3, 4, 30),
                required_slots=self._one(None, 1, 1, 2),
                gpus=self._gpus(),
                background=name != "worker" and self._chance(0.5),
            )
            for name in ("worker", "helper", "judge")[: self._one(1, 1, 1, 2, 2, 3)]
        )
        gang = GangSpec(
            roles=tuple(roles)[:: self._one(1, -1)],
            framework=self._one(Framework.NONE, Framework.JAX, Framework.PYTORCH),
            stall_timeout=self._one(None, "PT1S", "PT1S", "PT3S", "PT10M"),
            grace_period=self._one("PT0S", "PT30S"),
        )
        return {"gang": gang}

    def _dependencies(self):
        start = self._one(1, 2, 3, 4)
        spans = (TaskIdRange(start=start, end=start + self._one(0, 1, 2)), TaskIdRange(start=2, end=2))
        names = (self._task()[1], self._one(*_TASK_IDS))
        return Dependencies(task_ids=names[: self._one(0, 1, 1, 2)], task_id_ranges=spans[: self._one(0, 0, 1, 2)])

    def _exit_conditions(self, job):
        def options():
            acts = job.on_task_failure is OnTaskFailure.PERFORM_EXIT_OPTIONS
            return ExitOptions(
                job_action=self._one(None, *JobAction) if acts else None,
                dependency_action=self._one(None, *DependencyAction) if job.uses_task_dependencies else None,
            )

        listed = ExitCodeMapping(code=self._one(0, 1, 2), exit_options=options())
        return ExitConditions(exit_codes=(listed,), default=self._one(None, options()))

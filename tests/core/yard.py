"""The simulator's world without faults, for tests that give each step themselves."""

import re

from batchyard.core.explain import explain
from batchyard.core.jobs import job_operations, schedules, task_operations
from batchyard.core.pools import pool_operations
from batchyard.model.errors import BatchError
from batchyard.model.specs.fields import TaskConstraints
from batchyard.model.specs.gangs import GangSpec, Role
from batchyard.model.specs.jobs import JobSpec, JobTemplate, ManagerTask, PoolInfo, PreparationTask, ReleaseTask
from batchyard.model.specs.pools import PoolSpec, SchedulingPolicy
from batchyard.model.specs.schedules import ScheduleSpec, Timetable
from batchyard.model.specs.tasks import Dependencies, TaskIdRange, TaskSpec
from tests.simulator.world import World

PREPARED = {
    "job_preparation_task": PreparationTask(command_line="prepare"),
    "job_release_task": ReleaseTask(command_line="release"),
}


def after(*parents):
    """Dependencies on ids, and on ranges given as pairs."""
    return Dependencies(
        task_ids=tuple(parent for parent in parents if isinstance(parent, str)),
        task_id_ranges=tuple(TaskIdRange(start=p[0], end=p[1]) for p in parents if isinstance(p, tuple)),
    )


def limited(time_limit, retries=0):
    return TaskConstraints(max_wall_clock_time=time_limit, max_task_retry_count=retries)


def manager(**settings):
    return ManagerTask(id="manager", command_line="manage", **settings)


def template(pool_info=None, **settings):
    """Of jobs that end with their manager."""
    return JobTemplate(pool_info=pool_info or PoolInfo(pool_id="pool"), job_manager_task=manager(), **settings)


def gang_of(workers, *other_roles, **settings):
    return GangSpec(roles=(Role(name="worker", num_tasks=workers), *other_roles), **settings)


class Yard(World):
    """Messages arrive at once. A process runs until `finish`, or until it is stopped while `kills_work`.

    A member's process is named like `train/0`.
    """

    def __init__(self):
        super().__init__()
        (self.agent,) = self.agents
        self.kills_work = True
        self.reconnect()

    def settle(self):
        self.exchange(ends=lambda agent: agent.dying if self.kills_work else [])

    def reconnect(self):
        self.connect(self.agent)
        self.settle()

    def do(self, operation, *arguments):
        result = self.apply(operation, *arguments)
        if isinstance(result, BatchError):
            raise result
        self.settle()
        return result

    def wait(self, ticks):
        self.now += ticks
        self.settle()

    def fit_gpus(self, count):
        self.restart_agent(self.agent, cleanly=True)
        self.agent.gpus = tuple(map(str, range(count)))
        self.reconnect()

    def add_pool(self, nodes=1, slots=1, policy=None, pool_id="pool", **settings):
        size = {"target_dedicated_nodes": nodes, "task_slots_per_node": slots}
        spec = PoolSpec(id=pool_id, task_scheduling_policy=SchedulingPolicy(**policy or {}), **size, **settings)
        self.do(pool_operations.add_pool, spec)

    def add_job(self, job_id="job", pool_id="pool", **settings):
        self.do(job_operations.add_job, JobSpec(id=job_id, pool_info=PoolInfo(pool_id=pool_id), **settings))

    def add_schedule(self, job_template=None, **timetable):
        spec = ScheduleSpec(id="s", schedule=Timetable(**timetable), job_specification=job_template or template())
        self.do(schedules.add_schedule, spec)

    def add_tasks(self, *task_ids, job="job", **settings):
        for task_id in task_ids:
            self.do(task_operations.add_task, job, TaskSpec(id=task_id, command_line="work", **settings))

    def process(self, name):
        (process,) = (process for process in self.agent.running if _name(process.launch.directory) == name)
        return process

    def finish(self, name, exit_code=0, **how):
        self.end(self.agent, self.process(name), exit_code, **how)
        self.settle()

    def finish_uploads(self, *, fails=False):
        for order in list(self.agent.uploads):
            self.end_upload(self.agent, order, fails=fails)
        self.settle()

    def restart(self):
        self.restart_server()
        self.reconnect()

    def why(self, task_id, job="job"):
        return self.do(explain.explain_task, job, task_id)

    def task(self, task_id):
        (task,) = (task for task in self.view.tasks.values() if task.id == task_id)
        return task

    @property
    def job(self):
        (job,) = self.view.jobs.values()
        return job

    @property
    def schedule(self):
        (schedule,) = self.view.schedules.values()
        return schedule

    @property
    def pool(self):
        (pool,) = self.view.pools.values()
        return pool

    @property
    def running(self):
        """The number of the node on which each process really runs, by its name."""
        return {_name(p.launch.directory): int(p.launch.node_id.removeprefix("node-")) for p in self.agent.running}

    @property
    def busy(self):
        """The ids of the tasks that have a process."""
        return {name.partition("/")[0] for name in self.running}

    @property
    def dying(self):
        """The ids of the tasks that have been told to stop."""
        return {_name(process.launch.directory).partition("/")[0] for process in self.agent.dying}

    @property
    def directories(self):
        return {_name(path) for paths in self.agent.disk.values() for path in paths}


def _name(directory):
    return re.sub(r"workitems/[^/]+/job-\d+/", "", directory)

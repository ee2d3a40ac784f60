"""Clients whose jobs are mostly those of `batchyard run`."""

from msgspec.structs import asdict, replace

from batchyard.core.jobs import job_operations, job_retry, submissions, task_operations
from batchyard.model.conditions import UNCONDITIONAL
from batchyard.model.specs.jobs import JobPatch, JobRetry, OnAllTasksComplete, PoolInfo, PoolLifetime
from batchyard.model.specs.runs import DEFAULT_POOL, After, JobDependency, JobSecrets, RunSettings
from batchyard.model.specs.submissions import Submission, UnnamedJob, UnnamedTask
from batchyard.model.specs.tasks import Dependencies
from tests.simulator.agent import SUBMITTER
from tests.simulator.clients.operations import Client
from tests.simulator.clients.rich_client import RichClient


class RunClient(Client):
    def job_spec(self, *arguments):
        spec = super().job_spec(*arguments)
        auto_pool = spec.pool_info.auto_pool_specification
        if self._chance(0.2) or (auto_pool and auto_pool.pool_lifetime_option is PoolLifetime.SCHEDULE):
            return spec
        if auto_pool is None and self._chance(0.7):
            spec = replace(spec, pool_info=PoolInfo(pool_id=DEFAULT_POOL))
        secrets = JobSecrets(notify_url="https://hooks.test/secret") if self._chance(0.5) else None
        return replace(spec, run=self._run_settings(), secrets=secrets)

    def submission(self):
        """The requests of one `batchyard run`: the job, its tasks, and leave to end with them."""
        job = self.job_spec()
        job = replace(job, id=f"run-{self._random.randrange(12)}", on_all_tasks_complete=OnAllTasksComplete.NO_ACTION)
        if self._chance(0.3):
            return [(submissions.submit, self._numbered(job))]
        specs = []
        for number in range(self._one(1, 1, 2, 3)):
            spec = replace(self._task_spec(job), id=str(number), exit_conditions=None)
            parent = Dependencies(task_ids=(str(number - 1),)) if number and job.uses_task_dependencies else None
            specs.append(replace(spec, depends_on=parent))
        closing = JobPatch(on_all_tasks_complete=OnAllTasksComplete.TERMINATE_JOB)
        return [
            (job_operations.add_job, job),
            (task_operations.add_tasks, job.id, specs),
            (job_operations.update_job, job.id, closing, UNCONDITIONAL),
        ]

    def _numbered(self, job):
        """The same in one request, as `sbatch` makes it."""
        task = replace(self._task_spec(job), id="", exit_conditions=None, depends_on=None)
        run = job.run and replace(job.run, acts_as_owner=True)
        return Submission(
            job=UnnamedJob(**asdict(replace(job, id="", job_manager_task=None, run=run))),
            task=UnnamedTask(**asdict(task)),
            task_ids=tuple(map(str, range(self._one(1, 1, 2, 3)))),
            disabled=self._chance(0.1),
        )

    def _run_settings(self):
        earlier = (self._existing(self._world.view.jobs) for _ in range(self._one(0, 0, 0, 1, 1, 2)))
        after = tuple(
            JobDependency(
                job_id=job.spec.id if job else "a", task_id=self._one(None, None, "0"), condition=self._one(*After)
            )
            for job in earlier
        )
        if self._chance(0.4):
            return RunSettings(cwd="/project", submitter=SUBMITTER, after=after, after_namesakes=self._chance(0.2))
        return RunSettings(outputs=self._one((), ("*.pt",)), submitter=self._one(None, SUBMITTER), after=after)

    def _task_spec(self, job):
        spec = super()._task_spec(job)
        if spec.gang is None or job.run is None:
            return spec
        gang = replace(spec.gang, oversubscribe=self._chance(0.5), shared_directory=self._chance(0.5))
        return replace(spec, gang=gang)

    def _more_operations(self):
        return super()._more_operations() | {
            job_retry.retry_all: (5, lambda: [self._job().id, JobRetry(fresh=self._chance(0.3)), ""]),
            job_retry.retry_tasks: (4, self._named_retry),
            job_retry.requeue_task: (4, lambda: list(self._task())),
            job_operations.cut_grace_short: (1, lambda: [self._job().id]),
            job_operations.note_fetched: (3, lambda: [self._job().id, self._one(1, 100)]),
        }

    def _named_retry(self):
        job_id, task_id = self._task()
        return [job_id, JobRetry(task_ids=(task_id,), fresh=self._chance(0.3))]


class RichRunClient(RunClient, RichClient):
    pass

"""What the witness remembers about logs, private directories and secrets, and what it objects to."""

from batchyard.core.jobs import job_operations, job_retry, submissions
from batchyard.model.records import OrderKind, TaskState


class RunWitness:
    def __init__(self):
        # By log name, the order that wrote it; and the names that have not been discarded.
        self.writers, self.logs = {}, set()
        # The keys of the jobs that have an address to notify, and of those whose present end has had its notice.
        self.notifying, self.noticed = set(), set()
        self._addresses = {}
        self._fresh = set()
        # By private directory, the last try that each agent began there.
        self._entered = {}

    def asked(self, operation, arguments, result):
        """Hears of each request that was not refused."""
        if operation is job_operations.add_job:
            spec = arguments[0]
            self._addresses[spec.id] = spec.secrets and spec.secrets.notify_url
        elif operation is submissions.submit:
            secrets = arguments[0].job.secrets
            self._addresses[result] = secrets and secrets.notify_url
        elif operation in (job_retry.retry_all, job_retry.retry_tasks) and arguments[1].fresh:
            self._fresh.add(arguments[0].lower())

    def committed(self, view, before):
        for key in view.jobs.keys() - before.jobs.keys():
            if self._addresses.get(view.jobs[key].spec.id):
                self.notifying.add(key)
        for task, old in view.tasks_changed_since(before):
            if old is not None and task.private.generation != old.private.generation:
                has_expired = task.state is TaskState.COMPLETED or old.state is TaskState.COMPLETED
                is_wanted = has_expired or view.jobs[task.job].spec.id.lower() in self._fresh
                is_wanted |= len(task.private.missed) > len(old.private.missed)
                assert is_wanted, f"a task loses its private directory between tries: {task}"
        self._fresh.clear()

    def launching(self, agent, launch, order, job):
        if launch.log is not None:
            assert launch.resumes or launch.log not in self.writers, f"two tries share a log: {launch.log}"
            self.writers[launch.log] = order.key
            self.logs.add(launch.log)
        run = job and job.spec.run
        if run and order.kind in (OrderKind.TASK, OrderKind.MEMBER):
            assert (launch.cwd, bool(launch.private)) == (run.cwd or "", not run.cwd), (
                f"{order} runs in the wrong place"
            )
            is_theirs = run.cwd is None or run.submitter.uid == str(agent.uid)
            assert is_theirs, f"{order} runs as another user than its submitter"

    def entering(self, agent, launch, directory):
        entered = self._entered.setdefault(directory, {})
        for other, number in entered.items():
            is_left_behind = other is not agent and number < launch.try_number and directory in other.unsaved
            assert not is_left_behind, f"a try starts without the files that are on {other.name}: {launch}"
            is_stale = other is not agent and entered.get(agent, 0) <= number < launch.try_number
            assert not (is_stale and directory in other.private and launch.private.moved <= number), (
                f"a try starts from an outdated directory: {launch}"
            )
        entered[agent] = launch.try_number

    def discarding(self, view, discard):
        job, task = view.jobs.get(discard.job), view.tasks.get(discard.task)
        if discard.task is None:
            assert job is None, f"a job's files are discarded while it exists: {discard}"
        elif task is not None:
            assert discard.generation <= task.private.generation, (
                f"a directory is discarded while it is in use: {discard}"
            )
            assert not (discard.tries and job.spec.run), f"a log of `run` is discarded before its job: {discard}"
        self.logs = {log for log in self.logs if not covers(discard, log)}


def covers(discard, log):
    return log.job == discard.job and (
        discard.task is None or (log.task == discard.task and log.number <= discard.tries)
    )

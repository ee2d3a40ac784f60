"""The ways to run a plan: to its end, detached, or not at all; and the way back to a job that was left."""

import dataclasses
from contextlib import ExitStack, suppress
from functools import cache, partial
from pathlib import Path

from batchyard.cli.errors import FAILED, CommandError
from batchyard.cli.output.display import counted
from batchyard.cli.output.terminal import STDOUT, Terminal
from batchyard.cli.run import job_dependencies, pools, prepare, workdir
from batchyard.cli.run.flags import Request
from batchyard.cli.run.foreground import Attachment, ForegroundRun
from batchyard.cli.run.submission import Submission, outputs_parent
from batchyard.cli.signals import Interrupted, Interrupts, TimeLimitExceeded, time_limit
from batchyard.cli.status import lookup, queries
from batchyard.cli.status.next_steps import NextSteps
from batchyard.cli.status.origin import Origin, outputs_folder
from batchyard.cli.status.summary import JobSummary, show_summary
from batchyard.cli.status.watch import reconnecting_client
from batchyard.client.discovery import connect
from batchyard.client.errors import ClientError, ignoring, is_outage
from batchyard.client.http import OWN_ROUTES, Client, route

_SECONDS_FOR_LAST_REQUESTS = 5


def run(request: Request, data: Path | None, *, detach: bool) -> int:
    """Returns the exit status."""
    terminal = Terminal()
    with Interrupts() as interrupts, suppress(Interrupted):
        return _Run(request, data, terminal, interrupts).to_end(detach=detach)
    return interrupts.status or FAILED


def attach(job_id: str, data: Path | None) -> int:
    """Returns the exit status."""
    terminal, steps = Terminal(), NextSteps(data)
    with connect(data) as probe:
        job = lookup.job(probe, job_id)
        job_id, origin, credentials = job["id"], Origin.of(job), probe.credentials
    is_lone = origin is not None and origin.task_count == 1 and "jobManagerTask" not in job
    with Interrupts() as interrupts, suppress(Interrupted), reconnecting_client(credentials, terminal) as client:
        try:
            if job["state"] != "completed":
                terminal.say(f"Following job {job_id}. Ctrl-C leaves it running.", "dim")
            is_whole = Attachment(client, job_id, terminal).follow(prefixed=not is_lone)
            return _conclude(client, job_id, terminal, steps, is_whole=is_whole)
        except Interrupted:
            terminal.say(f"Stopped following job {job_id}.\n{steps.after_leaving(job_id)}")
        finally:
            terminal.clear_progress()
    return interrupts.status or FAILED


def dry_run(request: Request, data: Path | None) -> int:
    """Returns the exit status."""
    from batchyard.cli.run.dry_run import describe

    terminal = Terminal()
    warn = partial(terminal.say, style="yellow")
    place = workdir.as_asked(request)
    if place.warning:
        warn(place.warning)
    plan = pools.preview(place.plan)
    shipment = prepare.shipment_for(plan, data, warn)
    for warning in prepare.warnings_for(plan):
        warn(warning)
    if request.warning:
        warn(request.warning)
    terminal.relay(STDOUT, describe(plan, shipment, outputs_parent(plan)).encode(errors="backslashreplace"))
    if request.passed:
        terminal.say(f"Passed on, and not shown: {', '.join(variable.name for variable in request.passed)}.")
    terminal.say("Nothing was submitted.")
    return FAILED if terminal.fault else 0


class _Run:
    """Only Ctrl-C, SIGTERM, a task that is refused or a dead end terminates the job. Other troubles leave it alone.

    With -i, a hang-up terminates it too.
    """

    def __init__(self, request: Request, data: Path | None, terminal: Terminal, interrupts: Interrupts) -> None:
        self._request = request
        self._data = data
        self._terminal = terminal
        self._interrupts = interrupts
        self._steps = NextSteps(data)
        # Where the tasks run, until that has been said. It belongs in the first line, whatever else there is to say.
        self._place: str | None = None

    def to_end(self, *, detach: bool) -> int:
        with ExitStack() as stack:
            stack.callback(self._terminal.clear_progress)
            with self._interrupts.deferring_hangup():
                with connect(self._data, resume=True) as probe:
                    client = stack.enter_context(reconnecting_client(probe.credentials, self._terminal))
                submission, remarks = self._prepare(client, detach=detach)
                stack.push(lambda _kind, error, _trace: self._leave(client, submission, error))
                with self._interrupts.deferring_stop():
                    job_id = self._submit(submission, remarks)
            if detach:
                return self._detach(submission, job_id)
            if self._interrupts.has_hung_up and not self._interrupts.stop:
                raise Interrupted
            is_whole = self._follow(client, job_id, submission)
            status = _conclude(client, job_id, self._terminal, self._steps, is_whole=is_whole)
        return self._interrupts.status or status

    def _follow(self, client: Client, job_id: str, submission: Submission) -> bool:
        """Returns whether all of the output could be shown."""
        if (settings := self._request.terminal) is not None:
            from batchyard.cli.run.interactive import InteractiveRun

            if self._interrupts.stop:
                raise Interrupted
            return InteractiveRun(client, job_id, self._terminal, submission, self._interrupts).attend(settings)
        with self._interrupts.deferring_stop():
            plan = submission.plan
            foreground = ForegroundRun(client, job_id, self._terminal, submission, self._interrupts)
            return foreground.follow(prefixed=plan.task_count > 1 or plan.job.job_manager_task is not None)

    def _say(self, message: str, style: str = "") -> None:
        if self._place is not None:
            self._terminal.say(f"Submitting {self._place}", "dim")
            self._place = None
        self._terminal.say(message, style)

    def _prepare(self, client: Client, *, detach: bool) -> tuple[Submission, list[str | None]]:
        """Also returns what to say of the job's machines, its pool and GPUs."""
        default = queries.default_pool(client)
        if default.is_cluster:
            self._request = self._request.on_cluster or self._request
        request, warn = self._request, partial(self._say, style="yellow")
        job_dependencies.check(client, request.plan)
        plan, remark = pools.choose(request.plan, default)
        place = workdir.choose(client, dataclasses.replace(request, plan=plan))
        self._place = f"{counted(place.plan.task_count, 'task')}, {place}"
        if place.warning:
            warn(place.warning)
        plan = place.plan
        shipment = prepare.shipment_for(plan, self._data, warn)
        for warning in prepare.warnings_for(plan):
            warn(warning)
        secrets = prepare.secrets_for(request, place.submitter, client.credentials.key, warn)
        origin = prepare.origin_of(plan, shipment, is_command=request.is_command)
        plan = prepare.completed(plan, place.submitter, secrets, origin, request.terminal, detach=detach)
        remarks = [place.remark, remark, prepare.hidden_gpus(request, default.gpus, is_cluster=default.is_cluster)]
        return Submission(client, plan, shipment, self._say), remarks

    def _submit(self, submission: Submission, remarks: list[str | None]) -> str:
        job_id = submission.add_job()
        announce_once = cache(lambda: self._announce(job_id, submission, remarks))
        total = len(submission.plan.tasks)

        def accepted(count: int) -> None:
            announce_once()
            if count < total:
                self._terminal.progress(f"{count:,}/{total:,} submitted")

        try:
            submission.add_tasks(job_id, lambda: self._interrupts.stop, accepted)
        except (CommandError, ClientError) as error:
            if not (isinstance(error, ClientError) and is_outage(error)):
                submission.withdraw(job_id)
            raise
        finally:
            self._terminal.clear_progress()
            if submission.job_id is not None:
                announce_once()
        return job_id

    def _announce(self, job_id: str, submission: Submission, remarks: list[str | None]) -> None:
        self._terminal.say(f"Job {job_id}: {self._place}" if self._place else f"The job is {job_id}.", "dim")
        for remark in filter(None, remarks):
            self._terminal.say(remark, "dim")
        if self._request.warning:
            self._terminal.say(self._request.warning, "yellow")
        if job_id != (asked_id := submission.plan.job.id):
            fate = f"is taken by a job of {submission.rival}'s" if submission.rival else "was used before"
            self._terminal.say(f"The id {asked_id} {fate}, so this job is {job_id}.")

    def _detach(self, submission: Submission, job_id: str) -> int:
        if self._interrupts.stop:
            raise Interrupted
        self._terminal.relay(STDOUT, f"{job_id}\n".encode())
        self._terminal.say(self._steps.after_detaching(job_id, has_outputs=submission.plan.outputs is not None))
        return self._interrupts.status or (FAILED if self._terminal.fault else 0)

    def _leave(self, client: Client, submission: Submission, error: BaseException | None) -> None:
        """Say how the job stands, if a signal or the loss of the server ends the command before the job's end."""
        is_cut_off = isinstance(error, ClientError) and is_outage(error)
        if not (is_cut_off or isinstance(error, Interrupted)) or (job_id := submission.job_id) is None:
            return
        fate = "It is kept for when the server is back." if is_cut_off else "It goes on."
        is_interactive = self._request.terminal is not None
        if is_cut_off and is_interactive:
            fate = "Its task fails when it finds its terminal unattended."
        elif (self._interrupts.stop or is_interactive) and not is_cut_off:
            fate = "The server does not answer, so the job may go on."
            with suppress(ClientError, TimeLimitExceeded), time_limit(_SECONDS_FOR_LAST_REQUESTS):
                submission.terminate_job("Interrupted")
                if self._interrupts.is_repeated:
                    with ignoring("JobNotFound"):
                        client.request("POST", OWN_ROUTES + route("jobs", job_id, "kill"))
                fate = "It is terminated, and what its tasks wrote is kept."
        self._terminal.say(f"Stopped waiting for job {job_id}. {fate}", "yellow")
        self._terminal.say(self._steps.after_leaving(job_id))


def _conclude(client: Client, job_id: str, terminal: Terminal, steps: NextSteps, *, is_whole: bool) -> int:
    """Sum the job up and fetch its outputs. Returns the exit status."""
    summary = JobSummary.fetch(client, job_id)
    show_summary(summary, client, terminal)
    if summary.has_files:
        from batchyard.cli.files import outputs

        folder = outputs_folder(client, summary.job)
        is_whole &= outputs.download(client, job_id, folder, terminal.say, command=steps.command)
    if not summary.is_success:
        terminal.say(steps.after_failure(summary))
    if terminal.fault:
        terminal.say(f"Some of the output could not be written: {terminal.fault}", "red")
    return summary.status or (0 if is_whole and not terminal.fault else FAILED)

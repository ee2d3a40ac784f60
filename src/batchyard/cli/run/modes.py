"""The ways to run a plan: to its end, on the running server or on one of its own; detached; or not at all."""

import shlex
import tempfile
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

from batchyard.cli.errors import FAILED, CommandError
from batchyard.cli.jobfile.plan import Plan
from batchyard.cli.patience import patient_client
from batchyard.cli.run import default_pools, next_steps, outputs
from batchyard.cli.run.cautions import cautions
from batchyard.cli.run.foreground import ForegroundRun
from batchyard.cli.run.interrupts import Impatience, Interrupts
from batchyard.cli.run.shipping import Shipment
from batchyard.cli.run.submission import Submission, outputs_folder
from batchyard.cli.run.summary import counted
from batchyard.cli.terminal import STDOUT, Terminal
from batchyard.client.datadir import Credentials, DataDirectory
from batchyard.client.discovery import connect
from batchyard.client.errors import ClientError, NoServerError

# The statuses that a shell gives.
_LAUNCH_STATUS = {"CommandProgramNotFound": 127, "CommandLaunchFailed": 126}


def run_plan(plan: Plan, data: Path | None, *, is_command: bool) -> int:
    """Returns the exit status."""
    terminal, outcome = Terminal(), None
    shipment = _shipment(plan, data, terminal)
    with Interrupts() as interrupts, suppress(Impatience), ExitStack() as stack:
        stack.callback(terminal.clear_progress)
        try:
            with connect(data) as probe:
                credentials, is_temporary = probe.credentials, False
        except NoServerError:
            credentials, is_temporary = stack.enter_context(_temporary_server()), True
        for caution in cautions(plan, server_is_temporary=is_temporary):
            terminal.say(caution, "yellow")
        client = stack.enter_context(patient_client(credentials, terminal))
        submission = Submission(client, default_pools.with_own_pool(plan), shipment, terminal.say)
        submission.check()
        where = "a temporary server" if is_temporary else credentials.endpoint
        outcome = ForegroundRun(submission, client, terminal, interrupts).to_end(where)
        if submission.routing and (folder := outputs_folder(plan, submission.job_id)):
            outputs.bring(client, submission.routing.address, folder).report(folder, terminal.say)
        if not outcome.is_success and not interrupts.status:
            for line in next_steps.after_failure(outcome, _data_flag(data), server_is_temporary=is_temporary):
                terminal.say(line)

    if terminal.fault:
        terminal.say(f"Some of the output could not be written: {terminal.fault}", "red")
    if interrupts.status or outcome is None:
        return interrupts.status or FAILED
    if is_command and outcome.failed_tasks:
        info = outcome.failed_tasks[0]["executionInfo"]
        return info.get("exitCode") or _LAUNCH_STATUS.get(info["failureInfo"]["code"], FAILED)
    return 0 if outcome.is_success and not terminal.fault else FAILED


def detach(plan: Plan, data: Path | None) -> int:
    """Returns the exit status."""
    terminal = Terminal()
    try:
        with connect(data) as probe:
            credentials = probe.credentials
    except NoServerError as error:
        raise CommandError(f"--detach needs a server that outlasts this command, but {error}") from None
    shipment = _shipment(plan, data, terminal)
    for caution in cautions(plan, server_is_temporary=False):
        terminal.say(caution, "yellow")
    with Interrupts() as interrupts, suppress(Impatience), patient_client(credentials, terminal) as client:
        submission = Submission(client, default_pools.with_shared_pool(plan), shipment, terminal.say, attended=False)
        _submit_whole(submission, interrupts)
    if interrupts.status:
        terminal.say("Interrupted: the job is terminated, if it had been added.", "yellow")
        return interrupts.status
    terminal.relay(STDOUT, f"{submission.job_id}\n".encode())
    tasks = counted(plan.task_count, "task")
    terminal.say(f"Job {submission.job_id}: {tasks}, on pool {submission.pool_id} of {credentials.endpoint}.")
    for line in next_steps.after_detaching(submission.plan, _data_flag(data)):
        terminal.say(line)
    return FAILED if terminal.fault else 0


def dry_run(plan: Plan, data: Path | None, *, detached: bool) -> int:
    from batchyard.cli.run.dry_run import describe

    terminal = Terminal()
    shipment = _shipment(plan, data, terminal)
    for caution in cautions(plan, server_is_temporary=False):
        terminal.say(caution, "yellow")
    terminal.relay(STDOUT, describe(default_pools.with_shared_pool(plan) if detached else plan, shipment).encode())
    terminal.say("Nothing was submitted.")
    return FAILED if terminal.fault else 0


def _submit_whole(submission: Submission, interrupts: Interrupts) -> None:
    """A job that lacks some of its tasks would never end."""
    submission.check()
    is_whole = False
    try:
        submission.add_pool()
        submission.add_job()
        submission.add_tasks(lambda: interrupts.status)
        is_whole = not interrupts.status
    finally:
        if not is_whole:
            with suppress(ClientError):
                submission.terminate_job("Interrupted" if interrupts.status else "RunFailed")


def _shipment(plan: Plan, data: Path | None, terminal: Terminal) -> Shipment | None:
    if plan.files is None:
        return None
    # The data directory holds the account's key.
    shipment = Shipment(plan.files, private=DataDirectory.find(data).path)
    for caution in shipment.cautions(plan.tasks):
        terminal.say(caution, "yellow")
    return shipment


def _data_flag(data: Path | None) -> str:
    return f" --data {shlex.quote(str(data))}" if data else ""


@contextmanager
def _temporary_server() -> Iterator[Credentials]:
    from batchyard.server import ServerError, ServerOptions, embedded_server

    with tempfile.TemporaryDirectory(prefix="batchyard-", ignore_cleanup_errors=True) as directory:
        try:
            with embedded_server(ServerOptions(data=DataDirectory(Path(directory)), port=0)) as credentials:
                yield credentials
        except ServerError as error:
            raise CommandError(str(error)) from None

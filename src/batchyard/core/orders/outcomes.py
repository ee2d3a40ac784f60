"""Reads the end of a process: what failed, whether to try again, and what its exit conditions ask for."""

from dataclasses import dataclass

from msgspec.structs import replace

from batchyard.model.protocol.messages import Finished, Uploaded
from batchyard.model.records import (
    ENDED,
    FOLDER_LOST,
    TERMINATED,
    TIMED_OUT,
    Detail,
    Execution,
    Failure,
    OrderRecord,
    StopReason,
    TryResult,
)
from batchyard.model.specs.tasks import ExitConditions, ExitOptions
from batchyard.model.times import Instant

SIGNAL = "Signal"

_ENDED_BECAUSE = {
    StopReason.INTERRUPTED: "The task was ended because its node restarted or left the pool.",
    StopReason.TERMINATED: TERMINATED,
    StopReason.CANCELLED: TERMINATED,
    StopReason.TIMED_OUT: f"{TIMED_OUT} time limit (maxWallClockTime).",
    StopReason.ABANDONED: TERMINATED,
}
_RESULTS = dict.fromkeys(StopReason, TryResult.CANCELLED) | {
    StopReason.INTERRUPTED: TryResult.INTERRUPTED,
    StopReason.TIMED_OUT: TryResult.TIMED_OUT,
}


@dataclass(frozen=True, slots=True)
class Outcome:
    report: Finished
    failure: Failure | None
    # Why it was cut short, if it was.
    stopped: StopReason | None
    upload_failed: bool = False

    @classmethod
    def of(cls, order: OrderRecord, report: Finished) -> "Outcome":
        """A process that ended by itself keeps its own result, even if a Stop was on its way."""
        if report.stopped and report.failure is not None and report.failure.code == FOLDER_LOST and not order.stop:
            return cls(report, _failure(ENDED, report.failure.message), StopReason.INTERRUPTED)
        if report.stopped:
            return stopped(report, order.stop or StopReason.INTERRUPTED)
        if report.failure is None and report.exit_code:
            return cls(report, _exit_failure(report), None)
        return cls(report, report.failure, None)

    @classmethod
    def before_upload(cls, upload: OrderRecord) -> "Outcome":
        run = upload.run
        assert run is not None
        assert run.end_time is not None
        report = Finished(
            order=0,
            start_time=run.start_time,
            end_time=run.end_time,
            exit_code=run.exit_code,
            stderr_tail=run.stderr_tail,
            container=run.container,
        )
        return cls(report, run.failure, upload.run_stopped, upload.upload_failed)

    def after_upload(self, failure: Failure | None, end_time: Instant) -> "Outcome":
        """A task that had failed keeps its own failure, with a word about the files."""
        own = self.failure
        if failure is not None and (own is not None or failure.code == ENDED):
            problem = "The upload of its output files was cut short." if failure.code == ENDED else failure.message
            own = own or failure
            own = replace(own, details=(*own.details, Detail(name="UploadFailure", value=problem)))
        report = replace(self.report, end_time=max(end_time, self.report.end_time))
        return Outcome(report, own or failure, self.stopped, upload_failed=self.upload_failed or failure is not None)

    @property
    def result(self) -> TryResult:
        if self.failure is None:
            return TryResult.SUCCEEDED
        return _RESULTS[self.stopped] if self.stopped and self.failure.code == ENDED else TryResult.FAILED

    def earns_retry(self, retries_used: int, limit: int | None) -> bool:
        """A time limit counts too. Whether its stop allows another try is for the caller to say."""
        has_failed = bool(self.report.exit_code) if self.stopped is None else self.stopped is StopReason.TIMED_OUT
        return has_failed and has_retry_left(retries_used, limit)

    def close(self, execution: Execution) -> None:
        execution.end_time = self.report.end_time
        execution.exit_code = self.report.exit_code
        execution.failure = self.failure
        execution.stderr_tail = self.report.stderr_tail
        execution.container = self.report.container

    def exit_options(self, conditions: ExitConditions | None) -> ExitOptions | None:
        if conditions is None:
            return None
        code = self.report.exit_code
        if self.stopped is not None:
            return conditions.default
        if code is None:
            return conditions.pre_processing_error or conditions.default
        listed = [mapping.exit_options for mapping in conditions.exit_codes if mapping.code == code]
        listed += [codes.exit_options for codes in conditions.exit_code_ranges if codes.start <= code <= codes.end]
        if listed:
            return listed[0]
        if self.upload_failed:
            return conditions.file_upload_error or conditions.default
        return conditions.default if code else None


def has_retry_left(retries_used: int, limit: int | None) -> bool:
    return limit == -1 or retries_used < (limit or 0)


def stopped(report: Finished, reason: StopReason) -> Outcome:
    return Outcome(report, _failure(ENDED, _ENDED_BECAUSE[reason]), reason)


def requeued(outcome: Outcome) -> Outcome:
    return Outcome(outcome.report, _failure(ENDED, "The task was requeued on request."), StopReason.INTERRUPTED)


def lost_with_machine(outcome: Outcome, host: str) -> Outcome:
    failure = _failure(ENDED, f"The task was ended because its machine, {host}, was lost.")
    return Outcome(outcome.report, failure, StopReason.INTERRUPTED)


def failure_of(upload: OrderRecord, report: Uploaded) -> Failure | None:
    return _failure(ENDED, _ENDED_BECAUSE[upload.stop or StopReason.INTERRUPTED]) if report.stopped else report.failure


def terminated(now: Instant) -> Outcome:
    """The outcome of a task that is ended without a word from an agent."""
    return stopped(Finished(order=0, start_time=now, end_time=now, stopped=True), StopReason.TERMINATED)


def unstarted(failure: Failure, now: Instant) -> Outcome:
    return Outcome(Finished(order=0, start_time=now, end_time=now), failure, None)


def files_lost(node_id: str) -> Failure:
    message = f"The output files were lost with the directory of {node_id} before they were uploaded."
    return replace(_failure("FileUploadMiscError", message), category="servererror")


def cut_short(order: OrderRecord, now: Instant) -> Finished:
    """The report that stands in for one that no agent will send."""
    return Finished(order=order.key, start_time=order.sent or now, end_time=now, stopped=True)


def mishandled(order: int, now: Instant) -> Finished:
    """The report that stands in for one that the server failed to handle."""
    message = "The server met an unexpected error as it recorded the result; its log has the details."
    failure = replace(_failure("InternalError", message), category="servererror")
    return Finished(order=order, start_time=now, end_time=now, failure=failure)


def count_retry(execution: Execution, now: Instant) -> None:
    execution.retry_count += 1
    execution.start_time = execution.last_retry_time = now


def signal_of(failure: Failure) -> str | None:
    return next((detail.value for detail in failure.details if detail.name == SIGNAL), None)


def _exit_failure(report: Finished) -> Failure:
    message = f"The task exited with code {report.exit_code}."
    if not report.signal:
        return _failure("FailureExitCode", message)
    failure = _failure("FailureExitCode", f"{message} It was killed by {report.signal}.")
    return replace(failure, details=(*failure.details, Detail(name=SIGNAL, value=report.signal)))


def _failure(code: str, message: str) -> Failure:
    return Failure(code=code, message=message, details=(Detail(name="Message", value=message),))

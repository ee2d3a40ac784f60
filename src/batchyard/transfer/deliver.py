"""Uploads a task's output files. A file that fails stops no other, and the first failure is the task's."""

import os
from contextlib import suppress
from posixpath import join

from batchyard.model import layout
from batchyard.model.errors import shorten
from batchyard.model.protocol.transfers import Deliver, TransferResult
from batchyard.model.records import Failure
from batchyard.model.specs.files import OutputFile
from batchyard.transfer.containers import Container, open_container
from batchyard.transfer.faults import Cause, RemoteError, TransferError, public, reason_of
from batchyard.transfer.patterns import Pattern
from batchyard.transfer.retries import in_parallel
from batchyard.transfer.web import Web

OUTPUT_LOG = "fileuploadout.txt"
ERROR_LOG = "fileuploaderr.txt"

_CODES = {Cause.DENIED: "FileUploadAccessDenied", Cause.NOT_FOUND: "FileUploadContainerNotFound"}


def deliver(transfer: Deliver, web: Web) -> TransferResult:
    # No pattern would match, which would pass for a success.
    if not os.path.isdir(transfer.task_directory):
        message = "The output files cannot be uploaded, as the task's directory is gone."
        return TransferResult(failure=Failure(code="FileUploadMiscError", message=message))
    report = _Report(transfer.task_directory)
    for rule in transfer.files:
        _Shipment(transfer, rule, report).send(web)
    return TransferResult(failure=report.failure, files=report.files)


class _Report:
    """The outcome so far, and its logs. The upload matters more than they do, so trouble with them is passed over."""

    def __init__(self, directory: str) -> None:
        self.failure: Failure | None = None
        self.files = 0
        self._directory = directory
        for name in (OUTPUT_LOG, ERROR_LOG):
            # The task may have left a link or a pipe under this name.
            with suppress(OSError):
                os.unlink(join(directory, name))
            self._append(name, "")

    def note(self, line: str) -> None:
        self._append(OUTPUT_LOG, f"{line}\n")

    def fail(self, failure: Failure) -> None:
        self.failure = self.failure or failure
        self._append(ERROR_LOG, f"{failure.code}: {failure.message}\n")

    def _append(self, name: str, text: str) -> None:
        flags = os.O_WRONLY | os.O_CREAT | os.O_APPEND | os.O_NOFOLLOW | os.O_NONBLOCK
        with suppress(OSError), open(os.open(join(self._directory, name), flags, 0o644), "wb") as log:
            log.write(text.encode(errors="backslashreplace"))


class _Shipment:
    """The files of one pattern."""

    def __init__(self, transfer: Deliver, rule: OutputFile, report: _Report) -> None:
        self._rule = rule
        self._report = report
        self._prefix = transfer.prefix
        self._destination = rule.destination.container
        self._shown_url = public(self._destination.container_url).rstrip("/")
        working = transfer.working_directory or join(transfer.task_directory, layout.WORKING)
        self._pattern = Pattern(rule.file_pattern, working, transfer.environment, transfer.task_directory)
        # Once a file has used up its tries, the others get one each. Else a dead host would cost minutes for each.
        self._seems_down = False

    def send(self, web: Web) -> None:
        paths = list(self._pattern.files(lambda error: self._report.fail(self._failure(error, error.filename, ""))))
        if not paths:
            self._report.note(f"No file matches {self._rule.file_pattern!r}.")
            return
        try:
            container = open_container(web, self._destination.address(self._destination.container_url))
        except RemoteError as error:
            self._report.fail(self._failure(error, paths[0], ""))
            return
        for outcome in in_parallel(lambda path: self._upload(container, path), paths):
            if isinstance(outcome, Failure):
                self._report.fail(outcome)
            else:
                self._report.files += 1
                self._report.note(outcome)

    def _upload(self, container: Container, path: str) -> str | Failure:
        """Returns a line for the log if all went well. A file that still grows goes as far as it went at the start."""
        name = self._pattern.blob_name(path, self._destination.path or "", self._prefix)
        headers = {header.name.lower(): header.value or "" for header in self._destination.upload_headers}
        try:
            _check_name(name)
            with open(os.open(path, os.O_RDONLY | os.O_NONBLOCK), "rb") as file:
                size = os.fstat(file.fileno()).st_size
                container.upload(name, file.fileno(), size, headers, once=self._seems_down)
        except (RemoteError, OSError) as error:
            self._seems_down |= isinstance(error, RemoteError) and error.is_transient
            return self._failure(error, path, name)
        self._seems_down = False
        return f"Uploaded {os.path.normpath(path)!r} ({size} bytes) to {self._shown_url}/{name}"

    def _failure(self, error: RemoteError | OSError, path: str, name: str) -> Failure:
        cause = error.cause if isinstance(error, RemoteError) else Cause.OTHER
        path, target = os.path.normpath(path), f"{self._shown_url}/{name}"
        return TransferError(
            _CODES.get(cause, "FileUploadMiscError"),
            f"The output file {shorten(path)!r} cannot be uploaded to {target}: {reason_of(error)}.",
            by_user=cause in _CODES or isinstance(error, OSError),
            FilePath=path,
            FilePattern=self._rule.file_pattern,
            FileDestination=target,
        ).failure


def _check_name(name: str) -> None:
    if not name or ".." in name.split("/"):
        raise OSError("a blob's name cannot be empty or have '..' in it")
    try:
        name.encode()
    except UnicodeEncodeError:
        raise OSError("its name is not valid UTF-8") from None

"""The pipes to a gang's coordination service, as model/protocol/coordinator.py describes them. Nothing here blocks."""

import asyncio
import fcntl
import logging
import os
from collections.abc import Callable

import msgspec

from batchyard.model.protocol.coordinator import CoordinatorConfig, GangStatus
from batchyard.model.protocol.messages import BarriersReported, ErrorReported
from batchyard.model.records import BarrierRecord, ErrorReport

log = logging.getLogger(__name__)

_decoder: msgspec.json.Decoder[ErrorReport | tuple[BarrierRecord, ...]] = msgspec.json.Decoder(
    ErrorReport | tuple[BarrierRecord, ...]
)


class CoordinatorPipe:
    """It takes over our ends of the service's stdin and stdout."""

    def __init__(
        self,
        stdin: int,
        stdout: int,
        coordinator_config: CoordinatorConfig,
        order: int,
        on_report: Callable[[ErrorReported | BarriersReported], None],
    ) -> None:
        self.gang_status = GangStatus()
        # The last fatal one, or else the last.
        self.error_report: ErrorReport | None = None
        self.barriers: tuple[BarrierRecord, ...] = ()
        self._loop = asyncio.get_running_loop()
        self._stdin, self._stdout = stdin, stdout
        self._order, self._on_report = order, on_report
        self._unwritten = _line(coordinator_config)
        self._gang_status_is_due = False
        self._unfinished_line = b""
        self._closed = False
        os.set_blocking(stdin, False)
        os.set_blocking(stdout, False)
        self._loop.add_reader(stdout, self._read)
        self._write()

    def send(self, gang_status: GangStatus) -> None:
        """While the pipe is full only the newest gang status waits, since it tells all that the others did."""
        if not self._closed:
            self.gang_status, self._gang_status_is_due = gang_status, True
            self._write()

    def close(self) -> None:
        """Pass on the service's last words first."""
        self._closed = True
        self._read()
        self._hear(self._unfinished_line)
        self._loop.remove_reader(self._stdout)
        self._loop.remove_writer(self._stdin)
        os.close(self._stdout)
        os.close(self._stdin)

    def _write(self) -> None:
        try:
            while self._unwritten or self._gang_status_is_due:
                if not self._unwritten:
                    self._unwritten, self._gang_status_is_due = _line(self.gang_status), False
                self._unwritten = self._unwritten[os.write(self._stdin, self._unwritten) :]
        except BlockingIOError:
            self._loop.add_writer(self._stdin, self._write)
            return
        except BrokenPipeError:
            pass  # The service has ended, and its Finished will say how.
        self._loop.remove_writer(self._stdin)

    def _read(self) -> None:
        try:
            data = os.read(self._stdout, fcntl.fcntl(self._stdout, fcntl.F_GETPIPE_SZ))
        except BlockingIOError:
            return
        if not data:
            self._loop.remove_reader(self._stdout)
        *lines, self._unfinished_line = (self._unfinished_line + data).split(b"\n")
        for line in lines:
            self._hear(line)

    def _hear(self, line: bytes) -> None:
        if not line.strip():
            return
        try:
            report = _decoder.decode(line)
        except (msgspec.DecodeError, UnicodeDecodeError):
            log.warning("A coordination service wrote a line that is no report: %r", line[:200])
            return
        if isinstance(report, tuple):
            self.barriers = report
            self._on_report(BarriersReported(order=self._order, barriers=report))
            return
        if report.fatal or self.error_report is None or not self.error_report.fatal:
            self.error_report = report
        self._on_report(ErrorReported(order=self._order, error_report=report))


def _line(message: CoordinatorConfig | GangStatus) -> bytes:
    return msgspec.json.encode(message) + b"\n"

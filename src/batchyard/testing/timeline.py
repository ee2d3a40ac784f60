"""The account's time, which is real time plus jumps."""

from bisect import bisect_right
from datetime import timedelta
from operator import itemgetter

from msgspec.structs import replace

from batchyard.model.protocol.messages import Finished, Hello, Measured, Report
from batchyard.model.times import SECOND, Instant, Ticks
from batchyard.service.clock import wall_time


class Timeline:
    def __init__(self) -> None:
        # From each of these real times on, the account is ahead by so much.
        self._leads: list[tuple[Instant, Ticks]] = [(0, 0)]

    @property
    def lead(self) -> timedelta:
        return timedelta(seconds=self._leads[-1][1] / SECOND)

    def now(self) -> Instant:
        return wall_time() + self._leads[-1][1]

    def jump_to(self, instant: Instant) -> None:
        real = wall_time()
        if instant - real > self._leads[-1][1]:
            self._leads.append((real, instant - real))

    def translate(self, report: Report) -> Report:
        """An agent knows only real time. A task that it ran across a jump has taken that much longer."""
        if isinstance(report, Finished):
            return self._translate_result(report)
        if isinstance(report, Hello):
            return replace(report, finished=[self._translate_result(result) for result in report.finished])
        if isinstance(report, Measured):
            return replace(report, host_metrics=replace(report.host_metrics, time=self._at(report.host_metrics.time)))
        return report

    def _translate_result(self, result: Finished) -> Finished:
        start, end, usage = self._at(result.start_time), self._at(result.end_time), result.usage
        jumped = (end - start) - (result.end_time - result.start_time)
        return replace(
            result,
            start_time=start,
            end_time=end,
            usage=None if usage is None else replace(usage, wall_time=usage.wall_time + jumped),
            outputs=tuple(replace(output, time=self._at(output.time)) for output in result.outputs),
        )

    def _at(self, real: Instant) -> Instant:
        return real + self._leads[max(bisect_right(self._leads, real, key=itemgetter(0)) - 1, 0)][1]

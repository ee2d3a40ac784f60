"""The account's time, which is real time plus jumps."""

from bisect import bisect_right
from datetime import timedelta
from operator import itemgetter

from msgspec.structs import replace

from batchyard.model.protocol.messages import AnyResult, Finished, Hello, Measured, Probed, Report, Result
from batchyard.model.times import SECOND, Instant, Ticks
from batchyard.service.clock import wall_time


class VirtualClock:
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
        if isinstance(report, Result):
            return self._translate_result(report)
        if isinstance(report, Hello):
            return replace(report, finished=[self._translate_result(result) for result in report.finished])
        if isinstance(report, Measured):
            return replace(report, host_metrics=replace(report.host_metrics, time=self._at(report.host_metrics.time)))
        return report

    def _translate_result(self, result: AnyResult) -> AnyResult:
        start, end = self._at(result.start_time), self._at(result.end_time)
        if isinstance(result, Finished) and result.usage is not None:
            jumped = (end - start) - (result.end_time - result.start_time)
            result = replace(result, usage=replace(result.usage, wall_time=result.usage.wall_time + jumped))
        elif isinstance(result, Probed):
            result = replace(result, outputs=tuple(replace(each, time=self._at(each.time)) for each in result.outputs))
        return replace(result, start_time=start, end_time=end)

    def _at(self, real: Instant) -> Instant:
        return real + self._leads[max(bisect_right(self._leads, real, key=itemgetter(0)) - 1, 0)][1]

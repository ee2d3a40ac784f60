"""What clients write about job schedules."""

from typing import Annotated

from batchyard.model.errors import PropertyError
from batchyard.model.specs.fields import READ_ONLY, DisplayName, Id, MetadataItem, Time, duration
from batchyard.model.specs.jobs import JobTemplate
from batchyard.model.specs.wire import Spec
from batchyard.model.times import MINUTE, SECOND, parse_instant


class Timetable(Spec, frozen=True, kw_only=True):
    do_not_run_until: Time | None = None
    do_not_run_after: Time | None = None
    start_window: Annotated[str, duration(shortest=MINUTE)] | None = None
    recurrence_interval: Annotated[str, duration(shortest=SECOND)] | None = None

    def check(self) -> None:
        first, last = self.do_not_run_until, self.do_not_run_after
        if first is not None and last is not None and parse_instant(last) < parse_instant(first):
            raise PropertyError("doNotRunAfter", "must not lie before doNotRunUntil", last)


class ScheduleSpec(Spec, frozen=True, kw_only=True):
    ignored = READ_ONLY | {"executionInfo"}

    id: Id
    schedule: Timetable
    job_specification: JobTemplate
    display_name: DisplayName | None = None
    metadata: tuple[MetadataItem, ...] = ()


class SchedulePatch(Spec, frozen=True, kw_only=True):
    """Each field that is given replaces the ScheduleSpec field of the same name."""

    ignored = ScheduleSpec.ignored | {"id"}
    fixed = frozenset(ScheduleSpec.__struct_encode_fields__)

    schedule: Timetable | None = None
    job_specification: JobTemplate | None = None
    metadata: tuple[MetadataItem, ...] | None = None


class ScheduleReplacement(Spec, frozen=True, kw_only=True):
    """Replaces the ScheduleSpec fields of the same names; one that is left out returns to its default."""

    ignored = ScheduleSpec.ignored | set(ScheduleSpec.__struct_encode_fields__)

    job_specification: JobTemplate
    schedule: Timetable = Timetable()
    metadata: tuple[MetadataItem, ...] = ()

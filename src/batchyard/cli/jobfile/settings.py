"""The keys at the top of a job file that say how and when its job runs."""

from typing import Annotated, Any

from batchyard.model.errors import PropertyError
from batchyard.model.specs import wire
from batchyard.model.specs.containers import ImageName
from batchyard.model.specs.fields import Id, duration
from batchyard.model.specs.runs import JobSecrets, RunSettings
from batchyard.model.times import DAY


class Settings(wire.Spec, frozen=True, kw_only=True):
    clean_env: bool = False
    grace: Annotated[str, duration(longest=DAY)] | None = None
    after: tuple[Id, ...] = ()
    after_any: tuple[Id, ...] = ()
    notify: str | None = None
    image: ImageName | None = None

    def check(self) -> None:
        wire.decode(RunSettings, {"after": [{"jobId": job} for job in (*self.after, *self.after_any)]})
        try:
            wire.decode(JobSecrets, {"notifyUrl": self.notify})
        except PropertyError as error:
            raise PropertyError("notify", error.problem) from None


def read_settings(content: dict[str, Any]) -> Settings:
    return wire.decode(Settings, {key: content.get(key) for key in Settings.__struct_encode_fields__})

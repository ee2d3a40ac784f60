"""The keys at the top of a job file that say how and when its job runs."""

from typing import Annotated, Any

from batchyard.model import wire
from batchyard.model.containers import ImageName
from batchyard.model.errors import PropertyError
from batchyard.model.fields import Id, at_most, duration
from batchyard.model.runs import JobSecrets
from batchyard.model.times import DAY

_Jobs = Annotated[tuple[Id, ...], at_most(50)]


class Settings(wire.Spec, frozen=True, kw_only=True):
    clean_env: bool = False
    grace: Annotated[str, duration(longest=DAY)] | None = None
    after: _Jobs = ()
    after_any: _Jobs = ()
    notify: str | None = None
    image: ImageName | None = None

    def check(self) -> None:
        try:
            wire.decode(JobSecrets, {"notifyUrl": self.notify})
        except PropertyError as error:
            # The model's error may carry the address, which is a secret.
            raise PropertyError("notify", error.problem) from None


def read_settings(content: dict[str, Any]) -> Settings:
    return wire.decode(Settings, {key: content.get(key) for key in Settings.__struct_encode_fields__})

"""A store of keys, in which slashes make directories and a reader may wait for a writer."""

import re

from sortedcontainers import SortedDict

from batchyard.training.coordination.calls import Call, CallError, CallFailure, Code, refusal
from batchyard.training.coordination.timers import TimerQueue

# Python refuses to read a number of many thousand digits.
_NUMBER = re.compile(rb"\s*[-+]?[0-9]{1,1000}\s*")
_INT64 = range(-(2**63), 2**63)


def normalize(key: str) -> str:
    return "/".join(filter(None, key.split("/")))


class Keys:
    def __init__(self, timers: TimerQueue) -> None:
        self._timers = timers
        self._values: SortedDict[str, bytes] = SortedDict()
        self._readers: dict[str, set[Call[bytes]]] = {}

    def insert(self, key: str, value: bytes, *, overwrite: bool) -> None:
        key = normalize(key)
        if key in self._values and not overwrite:
            raise CallError(CallFailure(Code.ALREADY_EXISTS, f"Key {key!r} is set already.", marked=False))
        self._values[key] = value
        for call in list(self._readers.get(key, ())):
            call.answer(value)

    def get(self, call: Call[bytes], key: str, timeout: float | None = None) -> None:
        key = normalize(key)
        if key in self._values:
            call.answer(self._values[key])
            return
        self._readers.setdefault(key, set()).add(call)
        call.when_closed(lambda: self._drop_reader(key, call))
        if timeout is not None:
            missing = CallFailure(Code.NOT_FOUND, f"Key {key!r} was not set within {timeout:g} s.")
            self._timers.set(call, self._timers.now + timeout, lambda: call.answer(missing))

    def try_get(self, key: str) -> bytes:
        if (value := self._values.get(normalize(key))) is None:
            raise refusal(Code.NOT_FOUND, f"Key {key!r} is not set.")
        return value

    def increment(self, key: str, amount: int) -> bytes:
        old = self._values.get(normalize(key), b"0")
        if not _NUMBER.fullmatch(old) or int(old) not in _INT64:
            raise refusal(Code.FAILED_PRECONDITION, f"Key {key!r} does not hold a number.")
        if int(old) + amount not in _INT64:
            raise refusal(Code.OUT_OF_RANGE, f"Key {key!r} would overflow 64 bits.")
        new = b"%d" % (int(old) + amount)
        self.insert(key, new, overwrite=True)
        return new

    def below(self, directory: str) -> list[tuple[str, bytes]]:
        directory = normalize(directory)
        # "0" is the character after "/".
        keys = self._values.irange(f"{directory}/", f"{directory}0", inclusive=(True, False))
        return [(key, self._values[key]) for key in keys]

    def delete(self, key: str) -> None:
        for name, _ in self.below(key):
            del self._values[name]
        self._values.pop(normalize(key), None)

    def forget(self, keep: str) -> None:
        self._values = SortedDict({key: value for key, value in self._values.items() if key == keep})

    def _drop_reader(self, key: str, call: Call[bytes]) -> None:
        self._timers.cancel(call)
        self._readers[key].remove(call)
        if not self._readers[key]:
            del self._readers[key]

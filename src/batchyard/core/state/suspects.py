"""The orders at whose end the core has met a bug. Unlike the rest of the state, this outlasts a rebuilt core."""

from collections import Counter
from dataclasses import dataclass, field

# The first fault may be chance, so the order gets another turn.
_FAULTS_TO_FAIL = 2


@dataclass(slots=True)
class Suspects:
    # The key of the order that is being ended or started, which a fault leaves here.
    at_work: int | None = None
    _faults: Counter[int] = field(default_factory=Counter)

    def blame(self, order: int) -> None:
        self._faults[order] += 1

    def must_fail(self, order: int) -> bool:
        """Whether it is to end with a server error, whatever its result."""
        return self._faults.get(order, 0) >= _FAULTS_TO_FAIL

    def is_held(self, order: int) -> bool:
        """Whether even that met a bug. It then stays open, and its agent keeps any result for the next server."""
        return self._faults.get(order, 0) > _FAULTS_TO_FAIL

    @property
    def has_held(self) -> bool:
        return any(map(self.is_held, self._faults))

"""The names a formula can read and assign: the service's, in any case, and the user's own, as spelled."""

from batchyard.autoscale.errors import FormulaError, undefined
from batchyard.autoscale.values import Interval, Value, double, show
from batchyard.model.errors import shorten
from batchyard.model.scaling import Evaluation, Inputs, Metric
from batchyard.model.specs.pools import MOST_NODES, DrainOption
from batchyard.model.times import DAY, HOUR, MINUTE, SECOND

_DEDICATED = "$TargetDedicatedNodes"
_LOW_PRIORITY = "$TargetLowPriorityNodes"
_DEALLOCATION = "$NodeDeallocationOption"
_SHORT_FORMS = {"$TargetDedicated": _DEDICATED, "$TargetLowPriority": _LOW_PRIORITY}
_METRICS = {f"${metric}": metric for metric in Metric} | {"$CurrentDedicated": Metric.DEDICATED_NODES}
_OPTIONS = [option.value for option in DrainOption]
_CONSTANTS: dict[str, Value] = {
    **{option: option for option in _OPTIONS},
    "TimeInterval_Zero": Interval(0),
    "TimeInterval_100ns": Interval(1),
    "TimeInterval_Microsecond": Interval(SECOND // 1_000_000),
    "TimeInterval_Millisecond": Interval(SECOND // 1000),
    "TimeInterval_Second": Interval(SECOND),
    "TimeInterval_Minute": Interval(MINUTE),
    "TimeInterval_Hour": Interval(HOUR),
    "TimeInterval_Day": Interval(DAY),
    "TimeInterval_Week": Interval(7 * DAY),
    "TimeInterval_Year": Interval(365 * DAY),
}
_SPELLINGS = {
    name.lower(): name for name in (_DEDICATED, _LOW_PRIORITY, _DEALLOCATION, *_SHORT_FORMS, *_METRICS, *_CONSTANTS)
}


class Variables:
    def __init__(self, inputs: Inputs) -> None:
        self._latest = inputs.latest
        self._targets = {_DEDICATED: float(inputs.target_dedicated), _LOW_PRIORITY: float(inputs.target_low_priority)}
        self._assigned_in_full: set[str] = set()
        self._deallocation = DrainOption.REQUEUE
        self._own: dict[str, Value] = {}

    def read(self, name: str) -> Value:
        if name in self._own:
            return self._own[name]
        spelling = _SPELLINGS.get(name.lower())
        if spelling is None:
            raise undefined("symbol", name, [*_SPELLINGS.values(), *self._own])
        if spelling in _CONSTANTS:
            return _CONSTANTS[spelling]
        if spelling in _METRICS:
            return float(self._latest.get(_METRICS[spelling], 0))
        if spelling == _DEALLOCATION:
            return self._deallocation.value
        return self._targets[_SHORT_FORMS.get(spelling, spelling)]

    def metric(self, name: str) -> Metric | None:
        return None if name in self._own else _METRICS.get(_SPELLINGS.get(name.lower(), name))

    def assign(self, name: str, value: Value) -> None:
        spelling = _SPELLINGS.get(name.lower())
        if spelling in self._targets:
            self._targets[spelling] = double(value, spelling)
            self._assigned_in_full.add(spelling)
        elif spelling in _SHORT_FORMS:
            target = double(value, spelling)
            if _SHORT_FORMS[spelling] not in self._assigned_in_full:
                self._targets[_SHORT_FORMS[spelling]] = target
        elif spelling == _DEALLOCATION:
            self._deallocation = _option(value)
        elif spelling == name:
            raise FormulaError(f"{name} is read-only")
        else:
            # Also a read-only name in another case: `$pendingTasks = avg($PendingTasks.GetSample(5))` is fair.
            self._own[name] = value

    def outcome(self) -> Evaluation:
        dedicated, low_priority = (min(max(int(target), 0), MOST_NODES) for target in self._targets.values())
        results = [f"{_DEDICATED}={dedicated}", f"{_LOW_PRIORITY}={low_priority}"]
        results.append(f"{_DEALLOCATION}={self._deallocation}")
        results += [f"{name}={show(self._own[name])}" for name in sorted(self._own, key=str.lower)]
        return Evaluation(dedicated, low_priority, self._deallocation, ";".join(results))


def _option(value: Value) -> DrainOption:
    if isinstance(value, str) and value.lower() in _OPTIONS:
        return DrainOption(value.lower())
    raise FormulaError(f"{_DEALLOCATION} must be one of {', '.join(_OPTIONS)}, not {shorten(show(value))}")

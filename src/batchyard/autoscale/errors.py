"""What can go wrong in a formula, and where."""

from collections.abc import Iterable
from difflib import get_close_matches
from typing import NamedTuple

from batchyard.model.errors import shorten

# Comparing long names takes difflib cubic time.
_LONGEST_SUGGESTION = 48


class SourcePosition(NamedTuple):
    line: int
    column: int


class FormulaError(Exception):
    """Code that knows the cause raises it; the innermost expression around that code adds the position."""

    code = "AutoScalingFormulaEvaluationError"
    summary = "The specified auto-scaling formula has evaluation error"

    def __init__(self, cause: str, at: SourcePosition | None = None) -> None:
        super().__init__(cause)
        self.cause = cause
        self.at = at

    def __str__(self) -> str:
        line, column = self.at or (1, 1)
        return f"Line {line}, Col {column}: {self.cause}"


class MalformedError(FormulaError):
    code = "AutoScalingFormulaSyntaxError"
    summary = "The autoscale formula has a syntax error"


class TooLongError(FormulaError):
    code = "AutoScalingFormulaTooLong"
    summary = "The autoscale formula is too long"


class TooFewSamplesError(FormulaError):
    code = "InsufficientSampleData"
    summary = "Autoscale evaluation failed due to insufficient sample data"


def undefined(kind: str, name: str, known: Iterable[str]) -> FormulaError:
    name = shorten(name)
    spellings = {each.lower(): each for each in known if len(each) <= _LONGEST_SUGGESTION}
    nearest = get_close_matches(name.lower(), spellings, n=1, cutoff=0.7)
    hint = f" (did you mean {spellings[nearest[0]]}?)" if nearest else ""
    return FormulaError(f"Undefined {kind}: {name}{hint}")

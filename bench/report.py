"""Figures and their targets, printed as Markdown."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass


@dataclass(frozen=True)
class Verdict:
    subject: str
    figure: str
    target: str
    met: bool


def at_most(subject: str, figure: float, limit: float, unit: str = "") -> Verdict:
    return Verdict(subject, f"{figure:,.2f}{unit}", f"at most {limit:g}{unit}", figure <= limit)


def at_least(subject: str, figure: float, limit: float) -> Verdict:
    return Verdict(subject, f"{figure:,.2f}", f"at least {limit:g}", figure >= limit)


def show_table(heads: Sequence[str], rows: Iterable[Sequence[str]]) -> None:
    head, *body = [f"| {' | '.join(cells)} |" for cells in (heads, *rows)]
    print("", head, "|---" * len(heads) + "|", *body, sep="\n", flush=True)


def show_verdicts(verdicts: Iterable[Verdict]) -> None:
    rows = [(each.subject, each.figure, each.target, "met" if each.met else "MISSED") for each in verdicts]
    show_table(("Measure", "Figure", "Target", "Verdict"), rows)

"""The same work through `batchyard run` and through the tools that a person would otherwise use, in turns."""

import os
import shutil
import statistics
import sys
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

from bench.commands.shell import Cost, Shell, growth, served_shell
from bench.options import Sizes
from bench.report import Verdict, at_least, at_most, show_table
from bench.usage import MEGABYTE

_OURS, _TENTH = "Batchyard", "Batchyard, a tenth of the work"
_CORES = len(os.sched_getaffinity(0))
_PARALLEL = f"parallel --will-cite --jobs {_CORES} --joblog joblog"
_XARGS = f"xargs -P {_CORES} -I {{}}"
_FILES_PER_FOLDER = 100


@dataclass(frozen=True)
class Race:
    subject: str
    ours: str
    # The target is set against the first.
    rivals: dict[str, str]
    # From the folder in which a command ran and what it printed.
    is_done: Callable[[Path, str], bool]
    # Takes a subject with {} for the quantity, and our time divided by the first rival's.
    judge: Callable[[str, float], Verdict]
    # Runs first, off the clock.
    setup: str = ":"
    # Others stay until the end, as a file system makes new files more slowly for a while after many are deleted.
    remove_files: bool = False


def _rate(least: float) -> Callable[[str, float], Verdict]:
    return lambda subject, ratio: at_least(subject.format("rate"), 1 / ratio, least)


def _time(most: float) -> Callable[[str, float], Verdict]:
    return lambda subject, ratio: at_most(subject.format("time"), ratio, most)


def _numbers(count: int) -> list[str]:
    return sorted(str(number) for number in range(1, count + 1))


def _contents(folder: Path) -> list[str]:
    return sorted(file.read_text().strip() for file in folder.rglob("*.out"))


def _make_files(folder: str, files: int) -> str:
    """A script that writes each number from 1 into a file of its own."""
    return (
        f"mkdir {folder} && (cd {folder} && mkdir $(seq 0 {files // _FILES_PER_FOLDER}) &&"
        f" for n in $(seq {files}); do echo $n > $((n / {_FILES_PER_FOLDER}))/$n.out; done)"
    )


def printing(sizes: Sizes, part: int) -> Race:
    tasks = max(sizes.printing // part, 1)
    return Race(
        f"{tasks:,} tasks that print a line",
        f"batchyard run --array 1-{tasks} -- echo {{i}}",
        {"GNU parallel": f"seq {tasks} | {_PARALLEL} echo {{}}", "xargs": f"seq {tasks} | {_XARGS} echo {{}}"},
        lambda _, output: sorted(line.split()[-1] for line in output.splitlines()) == _numbers(tasks),
        _rate(2),
    )


def returning(sizes: Sizes, part: int) -> Race:
    tasks = max(sizes.returning // part, 1)
    return Race(
        f"{tasks:,} tasks that return a file",
        f"batchyard run --array 1-{tasks} --no-files --output '*.out' -- sh -c 'echo {{i}} > {{i}}.out'",
        {
            "GNU parallel": f"seq {tasks} | {_PARALLEL} 'echo {{}} > {{}}.out'",
            "xargs": f"seq {tasks} | {_XARGS} sh -c 'echo {{}} > {{}}.out'",
        },
        lambda folder, _: _contents(folder) == _numbers(tasks),
        _rate(1),
    )


def shipping(sizes: Sizes, part: int) -> Race:
    tasks, files = max(sizes.shipping // part, 1), sizes.shipped_files
    # If two tasks shared a copy, or even a file, the second would print more.
    change = "sh -c 'echo changed >> 0/1.out; cat 0/1.out'"
    script = "cp -r source {} && (cd {} && echo changed >> 0/1.out && cat 0/1.out) && rm -r {}"
    return Race(
        f"{tasks:,} tasks with a folder of {files:,} files",
        f"batchyard run --array 1-{tasks} --files source -- {change}",
        {"`cp -r` and `rm -r`": f"seq {tasks} | {_XARGS} sh -c '{script}'"},
        lambda folder, output: output.count("changed") == tasks and _contents(folder) == _numbers(files),
        _time(1.2),
        setup=_make_files("source", files),
    )


def gathering(sizes: Sizes, part: int) -> Race:
    files = max(sizes.gathering // part, 1)
    return Race(
        f"A task that returns {files:,} files",
        # The task takes files that are ready, so that neither side is timed while it makes them.
        'batchyard run --no-files --output made -- mv "$PWD/source" made',
        {"`cp -r` and `sync`": "mkdir outputs && cp -r source outputs && sync -f outputs"},
        lambda folder, _: _contents(folder / "outputs") == _numbers(files),
        _time(10),
        setup=_make_files("source", files),
    )


def following(sizes: Sizes, part: int) -> Race:
    size = sizes.following * MEGABYTE // part
    write = f"yes {'x' * 79} | head -c {size}"
    return Race(
        f"A followed task that writes {size // MEGABYTE:,} MB",
        f"batchyard run -- sh -c '{write}' | wc -c",
        {"`tee`": f"{write} | tee log | wc -c"},
        lambda _, output: int(output) == size,
        _rate(0.25),
        remove_files=True,
    )


def measure(describe: Callable[[Sizes, int], Race], directory: Path, sizes: Sizes) -> list[Verdict]:
    race, tenth = describe(sizes, 1), describe(sizes, 10)
    costs: dict[str, list[Cost]] = {name: [] for name in (_TENTH, _OURS, *race.rivals)}
    for number in range(1, sizes.command_rounds + 1):
        for name, cost in _round(race, tenth, directory / str(number)).items():
            costs[name].append(cost)
            print(f"{race.subject}, round {number}, {name}: {cost.seconds:.2f} s", file=sys.stderr)
    show_table(
        (race.subject, "Seconds, median", "Range", "CPU seconds", "Peak MB"), [_row(*each) for each in costs.items()]
    )
    rival = next(iter(race.rivals))
    ratio = statistics.median(a.seconds / b.seconds for a, b in zip(costs[_OURS], costs[rival], strict=True))
    return [
        race.judge(f"{race.subject}: {{}}, to that of {rival}", ratio),
        *growth(race.subject, _median(costs[_TENTH]), _median(costs[_OURS])),
    ]


def _round(race: Race, tenth: Race, directory: Path) -> dict[str, Cost]:
    with served_shell(directory) as shell:
        # The tenth goes first, as the server's peak memory never falls.
        costs = {
            _TENTH: _run(tenth, tenth.ours, Shell(directory / "tenth", shell.server)),
            _OURS: _run(race, race.ours, shell),
        }
    for place, (name, line) in enumerate(race.rivals.items()):
        costs[name] = _run(race, line, Shell(directory / f"rival-{place}"))
    if race.remove_files:
        shutil.rmtree(directory)
    return costs


def _run(race: Race, line: str, shell: Shell) -> Cost:
    shell.run(race.setup)
    os.sync()
    cost = shell.run(line)
    if not race.is_done(shell.folder, cost.output):
        raise RuntimeError(f"{line} gave a wrong result. Its output ends with {cost.output[-200:]!r}")
    return cost


def _median(costs: list[Cost]) -> Cost:
    figures = zip(*((cost.seconds, cost.cpu_seconds, cost.megabytes) for cost in costs), strict=True)
    return Cost(*map(statistics.median, figures), output="")


def _row(name: str, costs: list[Cost]) -> list[str]:
    median, seconds = _median(costs), [cost.seconds for cost in costs]
    spread, memory = f"{min(seconds):.2f} to {max(seconds):.2f}", f"{median.megabytes:.0f}"
    return [name, f"{median.seconds:.2f}", spread, f"{median.cpu_seconds:.2f}", memory * (name in (_OURS, _TENTH))]

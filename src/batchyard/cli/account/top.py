"""Shows what machines and running tasks use, beside what they have reserved."""

import json
import os
import select
import sys
import termios
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress

from rich.console import Console
from rich.live import Live
from rich.text import Text

from batchyard.cli.errors import printable
from batchyard.cli.output.display import Cell, Display, Json, Value, counted, elapsed, headed_table, note, tab_separated
from batchyard.cli.signals import Interrupted, Interrupts
from batchyard.cli.status import lookup
from batchyard.client.http import OWN_ROUTES, Client
from batchyard.client.reconnecting import ReconnectingClient
from batchyard.model.sizes import format_bytes

# CPU use is the difference of two readings, and an agent samples its tasks about once a second.
_SECONDS_BETWEEN_FIRST_READINGS = 1.2
_SECONDS_TO_WAIT_FOR_A_SERVER = 120
# The kernel counts CPU time in hundredths of a second.
_SHORTEST_LIFE = 0.2
# Above this share of its reservation, a task is close to being ended.
_NEAR_LIMIT = 0.9
_BEYOND_CORES = 1.5


class Meter:
    """Turns the server's counters of CPU time into cores in use, which it adds to machines and tasks as `cpu`."""

    def __init__(self, job_id: str | None = None) -> None:
        self._job_id = job_id
        self._last: dict[str | int, Json] = {}

    def update(self, machines: list[Json]) -> list[Json]:
        last, self._last = self._last, {}
        for machine in machines:
            machine["tasks"] = [task for task in machine["tasks"] if self._job_id in (None, task["jobId"])]
            for key, item in ((machine["machine"], machine), *((task["key"], task) for task in machine["tasks"])):
                item["cpu"] = _cores_in_use(item, last.get(key), machine["clock"])
                self._last[key] = item
        return machines


def _cores_in_use(now: Json, before: Json | None, clock: float) -> float | None:
    if now["cpuSeconds"] is None:
        return None
    if before and before["cpuSeconds"] is not None:
        seconds, used = now["clock"] - before["clock"], now["cpuSeconds"] - before["cpuSeconds"]
        if seconds > 0:
            return round(max(float(used / seconds), 0), 3)
        if seconds == 0:
            same: float | None = before["cpu"]
            return same
    # A task with only one sample is judged by its life until then.
    life = now.get("seconds", 0) - (clock - now["clock"])
    return round(float(now["cpuSeconds"] / life), 3) if life >= _SHORTEST_LIFE else None


def top(client: Client, display: Display, job_id: str | None, *, once: bool, interval: float) -> None:
    meter = Meter(job_id and lookup.any_job(client, job_id)["id"])
    console = Console()
    if display.is_for_people and not once and not console.is_dumb_terminal:
        with suppress(Interrupted), Interrupts():
            _watch(client, console, meter, interval)
        return
    if meter.update(_read(client)):
        time.sleep(_SECONDS_BETWEEN_FIRST_READINGS)
    machines = meter.update(_read(client))
    if display.is_json:
        print(json.dumps(machines), flush=True)
    elif display.is_for_people:
        console.print(_screen(machines, None), soft_wrap=True)
    else:
        for line in _lines(machines):
            print(tab_separated(line))
        for problem in _problems(machines):
            note(problem)
        sys.stdout.flush()


def _read(client: Client) -> list[Json]:
    return list(client.items(f"{OWN_ROUTES}/usage"))


def _watch(first: Client, console: Console, meter: Meter, interval: float) -> None:
    def show(text: Text) -> None:
        text.no_wrap, text.overflow = True, "ellipsis"
        live.update(text, refresh=True)

    def report_outage(cause: str) -> None:
        show(Text(printable(f"Waiting for the server: {cause}"), "yellow"))

    with (
        _keyboard() as quits_within,
        Live(console=console, screen=True, auto_refresh=False, redirect_stdout=False, redirect_stderr=False) as live,
        ReconnectingClient(first.credentials, _SECONDS_TO_WAIT_FOR_A_SERVER, report_outage) as client,
    ):
        pause = min(interval, _SECONDS_BETWEEN_FIRST_READINGS)
        while True:
            machines = meter.update(_read(client))
            heading = Text(f"{time.strftime('%X')}  In use / reserved / in all. q quits.\n", "dim")
            show(Text.assemble(heading, _screen(machines, console.height - 1)))
            if quits_within(pause):
                return
            pause = interval


@contextmanager
def _keyboard() -> Iterator[Callable[[float], bool]]:
    """Gives a function that waits for so many seconds, and returns True as soon as q is pressed."""
    keys = [0] if os.isatty(0) else []

    def quits_within(seconds: float) -> bool:
        deadline = time.monotonic() + seconds
        while select.select(keys, [], [], max(deadline - time.monotonic(), 0))[0]:
            typed = os.read(0, 1024)
            if not typed or b"q" in typed.lower():
                return True
        return False

    if not keys:
        yield quits_within
        return
    before, mode = termios.tcgetattr(0), termios.tcgetattr(0)
    mode[3] &= ~(termios.ICANON | termios.ECHO)
    # Ctrl-Z would leave the shell on our screen, without a cursor.
    mode[6][termios.VMIN], mode[6][termios.VSUSP] = 1, b"\0"
    termios.tcsetattr(0, termios.TCSANOW, mode)
    try:
        yield quits_within
    finally:
        with suppress(termios.error):  # The terminal may have closed.
            termios.tcsetattr(0, termios.TCSAFLUSH, before)


def _screen(machines: list[Json], height: int | None) -> Text:
    """Within a height, the machines and their GPUs each get up to a quarter of it, and the busiest tasks the rest."""
    if not machines:
        return Text("No machine has joined.")
    quarter = height and max(height // 4, 3)
    parts = [_table(("MACHINE", "CORES", "MEMORY", "TASKS"), list(map(_machine_cells, machines)), quarter, "machine")]
    if gpus := [_gpu_cells(machine, gpu) for machine in machines for gpu in machine["gpus"]]:
        parts.append(_table(("MACHINE", "GPU", "BUSY", "MEMORY", "MODEL"), gpus, quarter, "GPU"))
    if problems := _problems(machines):
        parts.append(Text(printable("\n".join(problems[:quarter])), "yellow"))
    running = _busiest_first(machines)
    is_team = any("owner" in task for _, task in running)
    tasks = [_task_cells(machine, task, has_gpus=bool(gpus), is_team=is_team) for machine, task in running]
    names = ("JOB", "OWNER", "TASK") if is_team else ("JOB", "TASK")
    titles = (*names, "TIME", "CORES", "MEMORY", *(("GPUS", "GPU MEMORY") if gpus else ()), "MACHINE")
    room = height and max(height - sum(part.plain.count("\n") + 2 for part in parts), 3)
    parts.append(_table(titles, tasks, room, "task") if tasks else Text("No task is running."))
    return Text("\n\n").join(parts)


def _table(titles: Sequence[str], rows: list[Sequence[Value]], height: int | None, noun: str) -> Text:
    if height is None or len(rows) < height:
        return Text.assemble(*headed_table(titles, rows))
    shown = rows[: height - 2]
    rest = f"\n... and {counted(len(rows) - len(shown), f'more {noun}')}. --once lists them all."
    return Text.assemble(*headed_table(titles, shown), (rest, "dim"))


def _busiest_first(machines: list[Json]) -> list[tuple[Json, Json]]:
    tasks = [(machine, task) for machine in machines for task in machine["tasks"]]
    # Rounded, so that equals do not swap places at every reading.
    return sorted(tasks, key=lambda pair: (-round(pair[1]["cpu"] or 0, 1), pair[1]["key"]))


def _problems(machines: list[Json]) -> list[str]:
    return [f"{machine['hostname']}: {machine['problem']}" for machine in machines if machine["problem"]]


def _machine_cells(machine: Json) -> Sequence[Value]:
    reserved = machine["reserved"]
    cores = f"{_cores(machine['cpu'])} / {_amount(reserved['cores'])} / {machine['cores']}"
    memory = " / ".join(map(_size, (machine["memory"], reserved["memory"], machine["totalMemory"])))
    return machine["hostname"], cores, memory, len(machine["tasks"])


def _gpu_cells(machine: Json, gpu: Json) -> Sequence[Value]:
    busy = f"{_percent(gpu['busy'])} / {_percent(gpu['reserved'])}"
    memory = f"{_size(gpu['memory'])} of {_size(gpu['totalMemory'])}" if gpu["totalMemory"] else None
    return machine["hostname"], gpu["id"], busy, memory, gpu["name"]


def _task_cells(machine: Json, task: Json, *, has_gpus: bool, is_team: bool) -> Sequence[Value]:
    reserved, cpu, memory = task["reserved"], task["cpu"], task["memory"]
    cells: list[Value] = [
        task["jobId"],
        *([task.get("owner")] if is_team else ()),
        _label(task),
        elapsed(task["seconds"]),
        _beside(_cores(cpu), reserved["cores"], _amount, warns=(cpu or 0) > reserved["cores"] * _BEYOND_CORES),
        _beside(_size(memory), reserved["memory"], _size, warns=(memory or 0) > reserved["memory"] * _NEAR_LIMIT),
    ]
    if has_gpus:
        cells += _beside(_cores(task["gpuBusy"]), reserved["gpus"], _amount), _size(task["gpuMemory"])
    return *cells, machine["hostname"]


def _label(task: Json) -> str:
    name = f"{task['taskId'] or '-'}" + ("" if task["rank"] is None else f":{task['rank']}")
    if task["kind"] in ("task", "member"):
        return name
    return f"{name} ({task['kind']})" if task["taskId"] else f"({task['kind']})"


def _beside(used: str, reserved: float, write: Callable[[float], str], *, warns: bool = False) -> Value:
    if not reserved:
        return used
    text = f"{used} / {write(reserved)}"
    return Cell(text, text, "yellow" if warns else "")


def _cores(number: float | None) -> str:
    return "-" if number is None else f"{number:.1f}"


def _amount(number: float) -> str:
    return f"{round(number, 3):g}"


def _percent(share: float | None) -> str:
    return "-" if share is None else f"{share:.0%}"


def _size(count: float | None) -> str:
    return "-" if count is None else format_bytes(count) if count else "0"


def _lines(machines: list[Json]) -> Iterator[Sequence[Value]]:
    """For a program. The first cell says what the line is."""
    for machine in machines:
        host, held = machine["hostname"], machine["reserved"]
        cores = machine["cpu"], held["cores"], machine["cores"]
        yield "machine", host, *_numbers(*cores, machine["memory"], held["memory"], machine["totalMemory"])
        for gpu in machine["gpus"]:
            figures = _numbers(gpu["busy"], gpu["reserved"], gpu["memory"], gpu["totalMemory"])
            yield "gpu", host, gpu["id"], *figures, gpu["name"]
    for machine, task in _busiest_first(machines):
        held = task["reserved"]
        own = task["seconds"], task["cpu"], held["cores"], task["memory"], held["memory"]
        figures = _numbers(*own, task["gpuBusy"], held["gpus"], task["gpuMemory"])
        owner = [task["owner"]] if "owner" in task else []
        yield "task", machine["hostname"], task["jobId"], _label(task), *figures, *owner


def _numbers(*numbers: float | None) -> list[Value]:
    return [f"{number:.3f}".rstrip("0").rstrip(".") if isinstance(number, float) else number for number in numbers]

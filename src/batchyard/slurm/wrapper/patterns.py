"""The names of output files, such as `%x-%j.out`, and how they are opened."""

import os
import re

# What %a stands for in a job that is no array.
_NO_INDEX = 4_294_967_294
_WIDEST = 10


def fill(
    pattern: str,
    *,
    job_id: int | str,
    name: str,
    user: str,
    node: str,
    array_job_id: int | str | None = None,
    array_index: int | str | None = None,
    step: int | str = "batch",
    task: int = 0,
    node_index: int = 0,
) -> str:
    # A backslash anywhere makes the whole pattern literal.
    if "\\" in pattern:
        return re.sub(r"\\(\\?)", r"\1", pattern)
    if "%" not in pattern:
        return pattern
    texts = {"%": "%", "N": node.partition(".")[0], "u": user, "x": name}
    numbers = {
        "A": job_id if array_job_id is None else array_job_id,
        "a": _NO_INDEX if array_index is None else array_index,
        "J": job_id,
        "j": job_id,
        "n": node_index,
        "s": step,
        "t": task,
    }

    def value(match: re.Match[str]) -> str:
        letter, width = match[2], min(int(match[1] or 0), _WIDEST)
        if letter not in numbers:
            return texts.get(letter, match[0])
        text = str(numbers[letter])
        text = text.zfill(width) if text.isdigit() else text
        return f"{text}.{step}" if letter == "J" and step != "batch" else text

    return re.sub(r"%([0-9]{0,9})(.)", value, pattern)


def of_script(pattern: str) -> str:
    return os.devnull if pattern.lower() == "none" else pattern


def default_output(*, is_array: bool) -> str:
    return "slurm-%A_%a.out" if is_array else "slurm-%j.out"


def open_output(path: str, *, append: bool) -> int:
    """Every write goes to the end, so processes that share the file never overwrite each other. Raises OSError."""
    flags = os.O_WRONLY | os.O_CREAT | os.O_APPEND | (0 if append else os.O_TRUNC)
    try:
        return os.open(path, flags, 0o666)
    except FileNotFoundError:
        # Slurm 22.05 would fail the job here, with nowhere to say why.
        os.makedirs(os.path.dirname(path), exist_ok=True)
        return os.open(path, flags, 0o666)

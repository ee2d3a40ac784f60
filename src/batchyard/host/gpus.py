"""Names a machine's GPUs as CUDA_VISIBLE_DEVICES does when devices are in nvidia-smi's order."""

import logging
import os
import re
import subprocess
from contextlib import suppress

from batchyard.model.errors import shorten

log = logging.getLogger(__name__)

_MOST_GPUS = 1024
_INDEX = re.compile(r"[0-9]{1,9}")
_UUID = re.compile(r"(GPU|MIG)-[0-9A-Za-z/-]{1,80}")
_QUERY = ("nvidia-smi", "--query-gpu=index,uuid", "--format=csv,noheader")


def parse_gpus(text: str) -> tuple[str, ...]:
    """Read a count, or ids with commas. Raises ValueError."""
    text = text.strip()
    if _INDEX.fullmatch(text):
        if int(text) > _MOST_GPUS:
            raise ValueError(f"a machine can have at most {_MOST_GPUS} GPUs, not {text}")
        return tuple(map(str, range(int(text))))
    if text.removesuffix(",").count(",") >= _MOST_GPUS:
        raise ValueError(f"a machine can have at most {_MOST_GPUS} GPUs")
    gpus: list[str] = []
    for entry in map(str.strip, text.removesuffix(",").split(",")):
        if not _INDEX.fullmatch(entry) and not _UUID.fullmatch(entry):
            raise ValueError(
                f"{shorten(entry)!r} is no GPU's index or UUID; "
                "give a count such as 4, ids such as 0,2,3, or one id and a comma"
            )
        gpu = str(int(entry)) if entry.isdigit() else entry
        if gpu in gpus:
            raise ValueError(f"GPU {gpu} is named twice")
        gpus.append(gpu)
    return tuple(gpus)


def find_gpus(seconds: float = 20) -> tuple[str, ...]:
    """Those that this process may use. A driver that has gone to sleep can take seconds to answer."""
    visible = os.environ.get("CUDA_VISIBLE_DEVICES")
    uuids = {} if visible == "" else _ask_driver(seconds)
    if visible is None or not uuids:
        return tuple(uuids)
    gpus: list[str] = []
    for entry in map(str.strip, visible.split(",")):
        gpu = _identify(entry, uuids)
        # CUDA too ignores all from the first entry that names no device.
        if gpu is None or gpu in gpus:
            break
        gpus.append(gpu)
    return tuple(gpus)


def _identify(entry: str, uuids: dict[str, str]) -> str | None:
    if entry in uuids or entry.startswith("MIG-"):
        return entry
    matches = [index for index, uuid in uuids.items() if entry.startswith("GPU-") and uuid.startswith(entry)]
    return matches[0] if len(matches) == 1 else None


def _ask_driver(seconds: float) -> dict[str, str]:
    """Each GPU's UUID by its index."""
    # Starting it would fail with the error of any folder on PATH that is closed to this user, as after su.
    if not any(os.path.exists(os.path.join(folder, _QUERY[0])) for folder in os.get_exec_path()):
        return {}
    try:
        # Not subprocess.run, which waits without end for a process that hangs inside the driver.
        query = subprocess.Popen(_QUERY, stdin=subprocess.DEVNULL, stdout=subprocess.PIPE, stderr=subprocess.STDOUT)
    except OSError as error:
        return _none_found(f"cannot be run ({error.strerror})")
    try:
        output = query.communicate(timeout=seconds)[0].decode(errors="replace")
    except subprocess.TimeoutExpired:
        query.kill()
        with suppress(subprocess.TimeoutExpired):
            query.communicate(timeout=1)
        return _none_found(f"did not answer within {seconds:g} s")
    if query.returncode:
        return _none_found(f"failed with {shorten(output.strip())!r}")
    return dict(re.findall(r"^([0-9]+), *(GPU-\S+)", output, re.MULTILINE))


def _none_found(cause: str) -> dict[str, str]:
    log.warning("No GPU will be used, as nvidia-smi %s. Name them with --gpus if there are any.", cause)
    return {}

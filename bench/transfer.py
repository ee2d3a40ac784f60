"""What a large file costs in memory on its way into a task and out again: `python -m bench.transfer`."""

import argparse
import hashlib
import os
import subprocess
import sys
import tempfile
import time
from contextlib import ExitStack, suppress
from dataclasses import dataclass, field
from pathlib import Path

import psutil

from batchyard.client.datadir import Credentials
from batchyard.client.http import Client
from tests.support.server import ServerProcess
from tests.support.waiting import wait_for

MEGABYTE = 1_000_000
MOST_GROWTH = 100 * MEGABYTE


@dataclass
class Round:
    """Peak resident bytes by process, and seconds by step."""

    peaks: dict[str, int] = field(default_factory=dict)
    seconds: dict[str, float] = field(default_factory=dict)

    def note(self, name: str, pid: int) -> None:
        """The kernel keeps the peak, so a look misses only what comes after the last one."""
        with suppress(OSError, IndexError):
            kibibytes = Path(f"/proc/{pid}/status").read_text().split("VmHWM:")[1].split()[0]
            self.peaks[name] = max(self.peaks.get(name, 0), int(kibibytes) * 1024)


class Trial:
    def __init__(self, server: ServerProcess, client: Client, directory: Path, blob_url: str | None) -> None:
        self._server, self._client, self._directory, self._blob_url = server, client, directory, blob_url
        client.request("POST", "/pools", body={"id": "pool", "targetDedicatedNodes": 1})
        client.request("POST", "/jobs", body={"id": "job", "poolInfo": {"poolId": "pool"}})

    def carry(self, name: str, megabytes: int) -> Round:
        """From the command line into storage, through a task, and back."""
        result, file = Round(), self._directory / name
        block = os.urandom(MEGABYTE)
        with file.open("wb") as stream:
            stream.writelines(b"%09d" % number + block[9:] for number in range(megabytes))
        digest = _digest(file)
        self._command(result, "put", str(file), "box/in")
        file.unlink()
        source = {"autoStorageContainerName": "box", "blobPrefix": "in"}
        if self._blob_url:
            self._task(result, f"{name}-to-azurite", source, self._blob_url, f"{name}/in")
            source = {"storageContainerUrl": self._blob_url, "blobPrefix": f"{name}/"}
        self._task(result, name, source, "batchyard://box", "out")
        self._command(result, "get", "box/out", str(file))
        if _digest(file) != digest:
            raise RuntimeError("the file came back changed")
        result.note("server", self._server.pid)
        result.note("agent", self._agent().pid)
        return result

    def _command(self, result: Round, *arguments: str) -> None:
        start, command = time.perf_counter(), [sys.executable, "-m", "batchyard", "storage", *arguments]
        with subprocess.Popen(command, env=os.environ | self._server.environment, stdout=subprocess.DEVNULL) as process:
            while process.poll() is None:
                result.note("command", process.pid)
                time.sleep(0.01)
        if process.returncode:
            raise RuntimeError(f"batchyard storage {arguments[0]} failed")
        result.seconds[f"storage {arguments[0]}"] = time.perf_counter() - start

    def _task(self, result: Round, name: str, source: dict[str, str], url: str, path: str) -> None:
        destination = {"container": {"containerUrl": url, "path": path}}
        rule = {"filePattern": "file", "destination": destination, "uploadOptions": {"uploadCondition": "tasksuccess"}}
        task = {"id": name, "commandLine": "sh -c 'mv $(find . -name in) file'", "resourceFiles": [source]}
        start, agent = time.perf_counter(), wait_for(self._agent)
        self._client.request("POST", "/jobs/job/tasks", body=task | {"outputFiles": [rule]})
        while (state := self._client.get(f"/jobs/job/tasks/{name}"))["state"] != "completed":
            with suppress(psutil.Error):
                for child in agent.children():
                    if "batchyard.transfer" in child.cmdline():
                        result.note("transfer", child.pid)
            time.sleep(0.01)
        if failure := state["executionInfo"].get("failureInfo"):
            raise RuntimeError(failure["message"])
        result.seconds[f"task {name}"] = time.perf_counter() - start

    def _agent(self) -> psutil.Process | None:
        children = psutil.Process(self._server.pid).children(recursive=True)
        return next((child for child in children if "batchyard.agent" in child.cmdline()), None)


def measure(directory: Path, megabytes: int, blob_url: str | None = None) -> tuple[Round, Round]:
    """A round with a file of 1 MB, which is the baseline, and one with the large file."""
    with (
        ServerProcess(directory / "data") as server,
        Client(Credentials(server.endpoint, server.account, server.key)) as client,
    ):
        trial = Trial(server, client, directory, blob_url)
        return trial.carry("small", 1), trial.carry("large", megabytes)


def _digest(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--megabytes", type=int, default=2000)
    parser.add_argument("--azurite", action="store_true", help="also send the file to Blob Storage and fetch it back")
    options = parser.parse_args()
    with ExitStack() as stack:
        directory, url = Path(stack.enter_context(tempfile.TemporaryDirectory())), None
        if options.azurite:
            from tests.files.azurite import Blobs, azurite

            url = Blobs(stack.enter_context(azurite(directory))).url()
        small, large = measure(directory, options.megabytes, url)
    print(f"{'Peak resident MB':<18}{'1 MB':>9}{f'{options.megabytes} MB':>9}{'growth':>9}")
    growth = {name: peak - small.peaks[name] for name, peak in large.peaks.items()}
    for name, peak in large.peaks.items():
        print(f"{name:<18}" + "".join(f"{size / MEGABYTE:>9.1f}" for size in (small.peaks[name], peak, growth[name])))
    print(", ".join(f"{step}: {seconds:.1f} s" for step, seconds in large.seconds.items()))
    if max(growth.values()) > MOST_GROWTH:
        sys.exit(f"A process grew by more than {MOST_GROWTH // MEGABYTE} MB.")


if __name__ == "__main__":
    main()

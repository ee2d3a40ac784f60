"""The Blob API beside Azurite: one large blob, many small ones, and a page of a large container."""

import os
import re
import statistics
import time
from collections import defaultdict
from contextlib import ExitStack
from datetime import UTC, datetime, timedelta
from pathlib import Path

import httpx
from azure.storage.blob import BlobServiceClient, ContainerClient, generate_container_sas

from bench.options import Sizes
from bench.report import Verdict, at_least, at_most, show_table
from bench.usage import MEGABYTE, peak_megabytes
from tests.files.azurite import azurite
from tests.support.server import ServerProcess

ROUNDS = 3
SMALL_BYTES = 1000


class _Checker:
    """Takes a download, and compares it with the file that was sent."""

    def __init__(self, original) -> None:
        self._original = original

    def write(self, data: bytes) -> int:
        if self._original.read(len(data)) != data:
            raise RuntimeError("the large blob came back changed")
        return len(data)


def _carry(box: ContainerClient, large: Path, count: int) -> dict[str, float]:
    """Seconds by step, with the SDK's default block sizes and one request at a time."""
    size, small = large.stat().st_size, {f"small/{number:06}": os.urandom(SMALL_BYTES) for number in range(count)}

    def put_large() -> None:
        with large.open("rb") as file:
            box.upload_blob("large", file)

    def get_large() -> None:
        with large.open("rb") as file:
            box.download_blob("large").readinto(_Checker(file))
            if file.tell() != size:
                raise RuntimeError("the large blob came back short")

    def put_small() -> None:
        for name, data in small.items():
            box.upload_blob(name, data)

    def get_small() -> None:
        if any(box.download_blob(name).readall() != data for name, data in small.items()):
            raise RuntimeError("a small blob came back changed")

    steps = {
        f"A blob of {size // MEGABYTE:,} MB, up": put_large,
        f"A blob of {size // MEGABYTE:,} MB, down": get_large,
        f"{count:,} small blobs, up": put_small,
        f"{count:,} small blobs, down": get_small,
    }
    seconds = {}
    for name, step in steps.items():
        # Azurite does not sync, and what it left to the kernel must not be written in the next step's time.
        os.sync()
        start = time.perf_counter()
        step()
        seconds[name] = time.perf_counter() - start
    box.delete_container()
    return seconds


def _transfers(directory: Path, services: dict[str, BlobServiceClient], pid: int, sizes: Sizes) -> list[Verdict]:
    large, seconds = directory / "large", defaultdict(lambda: defaultdict(list))
    with large.open("wb") as file:
        file.writelines(os.urandom(MEGABYTE) for _ in range(sizes.blob_megabytes))
    for service in services.values():
        service.create_container("warm-up").upload_blob("first", b"x").download_blob().readall()
    before = peak_megabytes(pid)
    for number in range(min(ROUNDS, sizes.rounds)):
        for name, service in services.items():
            for step, took in _carry(service.create_container(f"round-{number}"), large, sizes.blobs).items():
                seconds[step][name].append(took)
    medians = {step: {name: statistics.median(each) for name, each in by.items()} for step, by in seconds.items()}
    show_table(
        ("Seconds", *services), [(step, *(f"{each:.2f}" for each in by.values())) for step, by in medians.items()]
    )
    return [
        *(
            at_least(f"{step}: speed to Azurite's", by["Azurite"] / by["Batchyard"], 1)
            for step, by in medians.items()
            if "Azurite" in by
        ),
        at_most("Blob transfers: growth of the server's peak memory", peak_megabytes(pid) - before, 100, " MB"),
    ]


class _Listed:
    """A container of files in one folder, as tasks leave them through a mount. The SDK's parser is not timed."""

    def __init__(self, server: ServerProcess, service: BlobServiceClient, count: int, page: int) -> None:
        box = service.create_container(f"listed-{count}")
        folder = server.data / "storage/containers" / box.container_name
        for number in range(count):
            (folder / f"blob-{number:07}").touch()
        expiry = datetime.now(UTC) + timedelta(days=1)
        sas = generate_container_sas(server.account, box.container_name, server.storage_key, None, "l", expiry)
        self._url, self._page, self._marker = f"{box.url}?restype=container&comp=list&maxresults={page}&{sas}", page, ""
        self.count, self.milliseconds = count, []

    def read_next_page(self, client: httpx.Client) -> None:
        start = time.perf_counter()
        reply = client.get(httpx.URL(self._url).copy_add_param("marker", self._marker)).raise_for_status()
        self.milliseconds.append((time.perf_counter() - start) * 1000)
        if reply.text.count("<Blob>") != self._page:
            raise RuntimeError("a page is not full")
        marker = re.search(r"<NextMarker>([^<]+)<", reply.text)
        self._marker = marker[1] if marker else ""


def _pages(server: ServerProcess, service: BlobServiceClient, sizes: Sizes) -> Verdict:
    page = max(1, sizes.listed // 100)
    small, large = containers = [_Listed(server, service, count, page) for count in (page, page * 100)]
    os.sync()
    with httpx.Client(trust_env=False, timeout=600) as client:
        for _ in range(100):
            for each in containers:
                each.read_next_page(client)
    show_table(
        ("Blobs in the container", f"ms for the first page of {page:,}", "Mean of 100 pages, with the first"),
        [(f"{c.count:,}", f"{c.milliseconds[0]:.1f}", f"{statistics.mean(c.milliseconds):.1f}") for c in containers],
    )
    ratio = statistics.mean(large.milliseconds) / statistics.mean(small.milliseconds)
    return at_most(f"A page of {large.count:,} blobs, to one of {small.count:,}", ratio, 2)


def measure(directory: Path, sizes: Sizes, *, with_azurite: bool) -> list[Verdict]:
    with ExitStack() as held:
        server = held.enter_context(ServerProcess(directory / "data"))
        ours = BlobServiceClient.from_connection_string(server.storage_connection_string, use_env_settings=False)
        services = {"Batchyard": held.enter_context(ours)}
        if with_azurite:
            (directory / "azurite").mkdir()
            services["Azurite"] = held.enter_context(azurite(directory / "azurite"))
        return [*_transfers(directory, services, server.pid, sizes), _pages(server, ours, sizes)]

"""`batchyard join`: checks all that could keep a machine out of a cluster, and only then joins it."""

import ipaddress
import os
import re
import signal
import socket
import threading
from contextlib import ExitStack
from pathlib import Path

from batchyard.agent.shim import cgroups
from batchyard.cli.admin import join_directory
from batchyard.cli.errors import CommandError, InputError, printable
from batchyard.cli.options import split_address
from batchyard.client.datadir import DataDirectory, write_private
from batchyard.engines.base import EngineError
from batchyard.engines.ray.control_store import WrongCertificateError, WrongTokenError
from batchyard.engines.ray.setup.handshake import read_terms
from batchyard.engines.ray.setup.joining import JoinedNode, Offer, address_towards
from batchyard.engines.ray.setup.launching import QUIET_GRPC, SECRET_VARIABLE, ray_version
from batchyard.host.gpus import find_gpus
from batchyard.server.options import ServerError, named_gpus
from batchyard.server.task_user import admit, find_task_user

_LABEL_WORD = r"[A-Za-z0-9]([A-Za-z0-9._-]{0,61}[A-Za-z0-9])?"
_REMEDY = "Run `batchyard join-command` on the server, and use the whole line that it prints."


def parse_labels(pairs: list[str]) -> dict[str, str]:
    for pair in pairs:
        if not re.fullmatch(f"{_LABEL_WORD}={_LABEL_WORD}", pair):
            raise InputError(
                f"the label {pair!r} is not KEY=VALUE, where each has up to 63 letters and digits, "
                "with any of - _ . between them"
            )
    return {key: value for key, _, value in (pair.partition("=") for pair in pairs)}


def join(
    head: str, path: Path | None, *, address: str | None, cores: int | None, gpus: str | None, labels: dict[str, str]
) -> None:
    """Returns after SIGINT or SIGTERM."""
    host, port = split_address(head)
    data = DataDirectory.find(path)
    secret = _take_secret(data)
    if address is not None:
        _check_own(address)
    os.environ.update(QUIET_GRPC)
    try:
        chosen_gpus = named_gpus(gpus)
        ray_version()
        terms = read_terms(head, secret)
        gpu_ids = find_gpus() if chosen_gpus is None else chosen_gpus
        with ExitStack() as held:
            directory = _claim(data, secret, held)
            offer = Offer(
                address=address or address_towards(host, port),
                cores=cores or len(os.sched_getaffinity(0)),
                gpus=gpu_ids,
                labels=labels,
                directory=directory / join_directory.MACHINE,
            )
            if terms.task_user is not None and (user := find_task_user(terms.task_user)):
                admit(user, data.path, directory, offer.directory)
            if cgroups.are_wanted():
                cgroups.enter_subgroup()
            JoinedNode(head, secret, terms, directory, offer, _print_line).keep_until(*_stop_on_signals())
    except (WrongCertificateError, WrongTokenError) as fault:
        raise CommandError(f"{fault} The join secret or the address is wrong. {_REMEDY}") from None
    except (EngineError, ServerError) as fault:
        raise CommandError(str(fault)) from None


def _take_secret(data: DataDirectory) -> str:
    """From the variable, which no child may inherit, or else from the last time that this machine joined."""
    secret = os.environ.pop(SECRET_VARIABLE, "").strip() or join_directory.stored_secret(data)
    if secret is None:
        raise InputError(f"{SECRET_VARIABLE} is not set. {_REMEDY}")
    if not re.fullmatch(r"[!-~]+", secret):
        raise InputError(f"{SECRET_VARIABLE} does not hold a join secret. {_REMEDY}")
    return secret


def _check_own(address: str) -> None:
    try:
        family = socket.AF_INET6 if ipaddress.ip_address(address).version == 6 else socket.AF_INET
        with socket.socket(family) as probe:
            probe.bind((address, 0))
    except (ValueError, OSError):
        raise InputError(f"--address: {address!r} is not an IP address of this machine") from None


def _claim(data: DataDirectory, secret: str, held: ExitStack) -> Path:
    try:
        directory = held.enter_context(join_directory.claim(data))
        write_private(directory / join_directory.TOKEN, secret)
    except OSError as fault:
        raise CommandError(f"cannot use the data directory {data.path}: {fault}") from None
    return directory


def _stop_on_signals() -> tuple[threading.Event, threading.Event]:
    """Set by the first signal, and by a second."""
    stop, hurry = threading.Event(), threading.Event()

    def handle(number: int, _: object) -> None:
        # Both the shell and the kernel may send SIGHUP.
        event = hurry if stop.is_set() and number != signal.SIGHUP else stop
        # The thread is because a handler may interrupt the holder of the event's lock.
        threading.Thread(target=event.set).start()

    for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
        # `nohup` must go on working.
        if number != signal.SIGHUP or signal.getsignal(number) != signal.SIG_IGN:
            signal.signal(number, handle)
    return stop, hurry


def _print_line(line: str) -> None:
    print(printable(line), flush=True)

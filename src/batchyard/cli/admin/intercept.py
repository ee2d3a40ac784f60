"""Runs a program behind the proxy, and ends as the program did."""

import os
import resource
import signal
import sys
from collections.abc import Mapping, Sequence
from contextlib import ExitStack, suppress
from pathlib import Path
from typing import NoReturn

from batchyard.cli.errors import CommandError, printable
from batchyard.client.discovery import connect
from batchyard.client.interception import intercepting
from batchyard.intercept.environment import without_interception
from batchyard.intercept.names import MARK

_PASSED_ON = {signal.SIGHUP, signal.SIGINT, signal.SIGQUIT, signal.SIGTERM, signal.SIGUSR1, signal.SIGUSR2}
# Python ignores these, and a child would inherit that.
_RESTORED = (signal.SIGPIPE, signal.SIGXFSZ)
_SI_KERNEL = 0x80
# As in a shell.
_NOT_RUNNABLE, _NOT_FOUND = 126, 127


def intercept(data: Path | None, command: Sequence[str]) -> NoReturn:
    environment = dict(os.environ)
    with ExitStack() as held:
        # Inside an interception there is nothing to add, unless another account is named.
        is_needed = data is not None or MARK not in environment
        if is_needed:
            with connect(data, resume=True) as client:
                credentials = client.credentials
        # Before the proxy's thread starts, so that no thread takes a signal.
        mask = signal.pthread_sigmask(signal.SIG_BLOCK, {*_PASSED_ON, signal.SIGCHLD})
        if is_needed:
            environment = without_interception(environment)
            try:
                environment |= held.enter_context(intercepting(credentials, environment))
            except OSError as fault:
                raise CommandError(f"cannot set up the proxy: {fault}") from None
        status = _run(command, environment, set(map(int, mask)))
    if status < 0:
        _die_of(-status)
    sys.exit(status)


def _run(command: Sequence[str], environment: Mapping[str, str], mask: set[int]) -> int:
    """Its exit status, which is negative for a signal."""
    # If it came to us ignored, the kernel would discard the program's status.
    signal.signal(signal.SIGCHLD, signal.SIG_DFL)
    try:
        pid = os.posix_spawnp(command[0], list(command), environment, setsigmask=mask, setsigdef=_RESTORED)
    except OSError as fault:
        print(printable(f"batchyard: cannot run {command[0]}: {fault.strerror}"), file=sys.stderr)
        return _NOT_FOUND if isinstance(fault, FileNotFoundError) else _NOT_RUNNABLE
    while True:
        heard = signal.sigwaitinfo({*_PASSED_ON, signal.SIGCHLD})
        if heard.si_signo == signal.SIGCHLD:
            ended, status = os.waitpid(pid, os.WNOHANG)
            if ended:
                return os.waitstatus_to_exitcode(status)
        # A terminal's keys reach the program too. Its hang-up goes only to the leader of the session.
        elif heard.si_code != _SI_KERNEL or heard.si_signo == signal.SIGHUP:
            with suppress(PermissionError):
                os.kill(pid, heard.si_signo)


def _die_of(number: int) -> NoReturn:
    """A shell ends its loop or script only for a command that Ctrl-C has killed."""
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    if number != signal.SIGKILL:
        signal.signal(number, signal.SIG_DFL)
    signal.pthread_sigmask(signal.SIG_UNBLOCK, {number})
    signal.raise_signal(number)
    sys.exit(128 + number)

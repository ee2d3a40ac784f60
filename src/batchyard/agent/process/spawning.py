"""Starts a command as the leader of a new session. The caller reaps it."""

import errno
import os
import signal
from subprocess import Popen

from batchyard.agent.files.users import User
from batchyard.host.linux import own_umask

# Python ignores these, and a child would inherit that.
_IGNORED_SIGNALS = (signal.SIGPIPE, signal.SIGXFSZ)
_OWN_UMASK = own_umask()


def spawn(
    arguments: list[str],
    environment: dict[str, str],
    working: str,
    streams: tuple[int, int, int],
    user: User | None = None,
    umask: int | None = None,
) -> int:
    """Returns its pid. Raises OSError or ValueError."""
    if not arguments or not arguments[0]:
        raise ValueError("the command line names no program")
    if user is None and umask in (None, _OWN_UMASK):
        try:
            return _spawn_directly(arguments, environment, streams, working)
        except NotImplementedError:  # Portable builds of Python cannot make the session that way.
            pass
    stdin, stdout, stderr = streams
    process = Popen(
        arguments,
        env=environment,
        cwd=working,
        stdin=stdin,
        stdout=stdout,
        stderr=stderr,
        start_new_session=True,
        user=user.uid if user else None,
        group=user.gid if user else None,
        extra_groups=user.groups if user else None,
        umask=-1 if umask is None else umask,
    )
    # Otherwise Popen would reap it some day, and throw its usage away.
    process.returncode = 0
    return process.pid


def _spawn_directly(arguments: list[str], environment: dict[str, str], streams: tuple[int, ...], working: str) -> int:
    """Popen would take a fifth of the agent's time for a short task.

    posix_spawn has no working directory of its own, so no thread of the agent may ever use a relative path.
    """
    redirections = [(os.POSIX_SPAWN_DUP2, source, target) for target, source in enumerate(streams)]
    os.chdir(working)
    try:
        program = arguments[0] if "/" in arguments[0] else _find(arguments[0], environment["PATH"])
        return os.posix_spawn(
            program, arguments, environment, file_actions=redirections, setsid=True, setsigdef=_IGNORED_SIGNALS
        )
    finally:
        os.chdir("/")


def _find(name: str, path: str) -> str:
    """posix_spawnp would search the agent's PATH, and not the task's."""
    candidates = [f"{directory or '.'}/{name}" for directory in path.split(":")]
    for candidate in candidates:
        if os.access(candidate, os.X_OK) and os.path.isfile(candidate):
            return candidate
    code = errno.EACCES if any(map(os.path.exists, candidates)) else errno.ENOENT
    raise OSError(code, os.strerror(code))

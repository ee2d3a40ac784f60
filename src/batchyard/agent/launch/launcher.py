"""Turns a Launch into a directory, and then into a process."""

import os
from contextlib import ExitStack, suppress
from pathlib import Path
from typing import NamedTuple

from batchyard.agent.errors import RefusalError, command_failure, directory_failure, entry_failure
from batchyard.agent.files.copying import Copier
from batchyard.agent.files.directories import Nodes, path_parts
from batchyard.agent.files.spool import Spool
from batchyard.agent.files.users import User, find_user, hand_over
from batchyard.agent.launch.environment import Environments
from batchyard.agent.launch.interception import Interception
from batchyard.agent.launch.pytorch import fit_to_machine
from batchyard.agent.launch.trust import ServerTrust
from batchyard.agent.private.workspace import Workspace
from batchyard.agent.process.shims import ShimConnection, Streams
from batchyard.agent.process.supervisor import Supervisor
from batchyard.agent.shim.protocol import Start
from batchyard.host.installation import module_command, provide_tools, with_our_imports
from batchyard.model.protocol.messages import Launch, Owner, Welcome


class Prepared(NamedTuple):
    """A launch's directory. Whoever holds this must close it, or pass it to `spawn`."""

    parts: tuple[str, ...]
    stdout: int
    stderr: int
    # None for the agent's own.
    user: User | None

    def close(self) -> None:
        os.close(self.stdout)
        os.close(self.stderr)


class Spawned(NamedTuple):
    parts: tuple[str, ...]
    start: Start
    shim: ShimConnection
    # Kept open, so that its tail can be read whatever the task does to the file's name.
    stderr: int
    # Our ends of a coordination service's stdin and stdout.
    pipes: tuple[int, int] | None = None
    # Only for a launch that quotes it.
    stdout: int | None = None


class Launcher:
    """Its methods raise RefusalError."""

    def __init__(
        self, nodes: Nodes, workspace: Workspace, supervisor: Supervisor, spool: Spool, tools: Path, address: str
    ) -> None:
        self.workspace = workspace
        self.interception = Interception(nodes.path.with_name("authorities"))
        self._trust = ServerTrust(nodes.path.with_name("trust"))
        self.environments = Environments(nodes.path, workspace, tools, address, self.interception, self._trust)
        self._nodes = nodes
        self.supervisor = supervisor
        self._spool = spool
        self._tools = tools
        self._task_user: str | None = None
        # A look-up may go over the network, so each server gets one that succeeds.
        self._users: dict[str, User | None] = {}
        self._stdin = os.open(os.devnull, os.O_RDONLY)

    def configure(self, welcome: Welcome) -> None:
        self.environments.configure(welcome.environment, welcome.settings.least_free_bytes)
        self.interception.configure(welcome)
        self._trust.configure(welcome.settings)
        self._task_user = welcome.settings.task_user
        self._users.clear()

    def user_of(self, launch: Launch) -> User | None:
        if self._task_user is None or launch.owner is Owner.AGENT:
            return None
        if self._task_user not in self._users:
            self._users[self._task_user] = find_user(self._task_user)
        return self._users[self._task_user]

    def prepare(self, launch: Launch) -> Prepared:
        user = self.user_of(launch)
        try:
            if launch.needs_tools:
                provide_tools(self._tools)
        except OSError as error:
            raise RefusalError.of(directory_failure(error, "fill", (str(self._tools),))) from error
        if launch.cwd and not launch.cwd_inode:
            _check_folder(launch.cwd)
        working = self._provide_private(launch, user)
        try:
            parts = path_parts(launch.node_id, launch.directory)
            stdout, stderr = self._nodes.prepare_task(
                parts, keep_contents=launch.retry or launch.resumes, keep_output=launch.resumes, working=working
            )
            prepared = Prepared(parts, stdout, stderr, user)
            if user is not None:
                self._hand_over(launch, prepared, user)
            self._spool.open(launch, stdout, stderr)
            return prepared
        except OSError as error:
            raise RefusalError.of(directory_failure(error, "create", (launch.node_id, launch.directory))) from error

    def spawn(self, launch: Launch, prepared: Prepared, streams: Streams | None = None) -> Spawned:
        """Whether the command could be started is known only later. `streams` stay the caller's to close."""
        parts, stdout, stderr, user = prepared
        try:
            environment = self.environments.on_host(launch, user)
        except RefusalError:
            prepared.close()
            raise
        arguments = fit_to_machine(launch, environment)
        start = Start(
            arguments,
            environment,
            environment["AZ_BATCH_TASK_WORKING_DIR"],
            identity=user and (user.uid, user.gid, user.groups),
            umask=launch.umask,
            may_linger=launch.may_linger,
            memory_limit=launch.resources.memory,
            is_relayed=streams is None,
        )
        try:
            if launch.coordinator_config is not None:
                arguments = module_command("batchyard.training.hosted")
                start = Start(arguments, with_our_imports(start.environment), start.working)
                started = self._start_service(parts, start, stderr)
            else:
                shim = self.supervisor.shims.start(start, streams or (self._stdin, stdout, stderr))
                started = Spawned(parts, start, shim, stderr, stdout=stdout if launch.quotes_stdout else None)
        except OSError as error:
            prepared.close()
            raise refusal_of(start, error) from error
        if started.stdout is None:
            os.close(stdout)
        return started

    def _provide_private(self, launch: Launch, user: User | None) -> Path | None:
        if launch.private is None:
            return None
        path = self.workspace.working(launch.private)
        try:
            # If the agent may not change owners, the handing over that follows says so.
            with self.workspace.provide(launch.private) as working, suppress(PermissionError):
                Copier(user).give(working)
        except OSError as error:
            raise RefusalError.of(directory_failure(error, "create", (str(path),))) from error
        return path

    def _hand_over(self, launch: Launch, prepared: Prepared, user: User) -> None:
        try:
            hand_over(self._nodes, prepared.parts, user, with_parent=launch.is_member)
        except BaseException:
            prepared.close()
            raise

    def _start_service(self, parts: tuple[str, ...], start: Start, stderr: int) -> Spawned:
        with ExitStack() as theirs, ExitStack() as ours:
            stdin, to_service = os.pipe()
            theirs.callback(os.close, stdin)
            ours.callback(os.close, to_service)
            from_service, stdout = os.pipe()
            theirs.callback(os.close, stdout)
            ours.callback(os.close, from_service)
            shim = self.supervisor.shims.start(start, (stdin, stdout, stderr))
            ours.pop_all()
        return Spawned(parts, start, shim, stderr, (to_service, from_service))


def refusal_of(start: Start, error: OSError | ValueError) -> RefusalError:
    refusal = RefusalError.of(command_failure(error, start.arguments, start.environment, start.working))
    refusal.__cause__ = error
    return refusal


def _check_folder(path: str) -> None:
    """Else its absence would pass for the program's, and a container runtime would make it."""
    try:
        os.stat(f"{path}/.")
    except OSError as error:
        raise RefusalError.of(entry_failure(error, path)) from error

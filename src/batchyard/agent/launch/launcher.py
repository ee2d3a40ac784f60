"""Turns a Launch into a directory, and then into a process."""

import os
from collections.abc import Callable
from contextlib import ExitStack, suppress
from functools import partial
from pathlib import Path
from typing import NamedTuple

from batchyard.agent.errors import RefusalError, command_failure, directory_failure, entry_failure
from batchyard.agent.files.copying import Copier
from batchyard.agent.files.directories import Nodes, path_parts, read_only_folders
from batchyard.agent.files.rights import Rights
from batchyard.agent.files.separation import JOB_DEPTH, NODE_DEPTH, Separation, admit
from batchyard.agent.files.spool import Spool
from batchyard.agent.files.users import User, find_user, hand_over, own_name, user_refusal
from batchyard.agent.launch.environment import Environments, package_directories
from batchyard.agent.launch.interception import Interception
from batchyard.agent.launch.pytorch import fit_to_machine
from batchyard.agent.launch.trust import ServerTrust
from batchyard.agent.private.workspace import Workspace
from batchyard.agent.process.shims import ShimConnection, Streams
from batchyard.agent.process.supervisor import Supervisor
from batchyard.agent.shim.protocol import Start
from batchyard.host.descriptors import Descriptor
from batchyard.host.installation import module_command, provide_tools, with_our_imports
from batchyard.model import confinement, layout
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
    # Those of stdout and stderr. They are kept open, so that nothing depends on what the task does to their names.
    files: tuple[int, int]
    # Our ends of a coordination service's stdin and stdout.
    pipes: tuple[int, int] | None = None
    # Of the pipes that the shim relays to the files.
    outlets: tuple[int, ...] = ()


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
        self._separation = Separation(nodes, workspace.path)
        self._task_user: str | None = None
        self.data_directory = ""
        # A look-up may go over the network, so each server gets one that succeeds.
        self._users: dict[str, User | None] = {}
        self._stdin = os.open(os.devnull, os.O_RDONLY)

    def configure(self, welcome: Welcome) -> None:
        self.environments.configure(welcome.environment, welcome.settings.least_free_bytes)
        self.interception.configure(welcome)
        self._trust.configure(welcome.settings)
        self._task_user = welcome.settings.task_user
        self.data_directory = welcome.settings.data_directory
        self._users.clear()

    def user_of(self, launch: Launch) -> User | None:
        user = None if launch.owner is Owner.AGENT else self._account_of(launch)
        if launch.is_confined:
            _require_confined(launch, user)
        return user

    def rights_of_readers(self) -> Rights:
        """Where every task runs as the agent, a directory's owner is only whom some task has given it to."""
        return Rights(follows_owner=self._task_user is not None or self._separation.is_on)

    def begin_separation(self) -> None:
        """Also raises OSError."""
        self._separation.begin(self._find(self._task_user), self.data_directory)
        # It is asked for after each check of an account, whose groups may have changed.
        self._users.clear()

    def guard_node(self, node_id: str) -> None:
        """Raises OSError."""
        if self._separation.is_on:
            self._separation.guard_node(node_id, None)

    def guard_packages(self, launch: Launch) -> None:
        """Open those that are unpacked to the launch's account, and close them to others."""
        if not self._separation.is_on:
            return
        for directory in package_directories(launch):
            try:
                with suppress(FileNotFoundError), self._nodes.open(path_parts(launch.node_id, directory)) as package:
                    admit(package, self._account_of(launch))
            except OSError as error:
                raise RefusalError.of(directory_failure(error, "protect", (launch.node_id, directory))) from error

    def prepare(self, launch: Launch, *, is_brief: bool = False) -> Prepared:
        user = self.user_of(launch)
        try:
            if launch.needs_tools:
                provide_tools(self._tools)
        except OSError as error:
            raise RefusalError.of(directory_failure(error, "fill", (str(self._tools),))) from error
        if launch.cwd and not (launch.cwd_inode or launch.is_confined):
            _check_folder(launch.cwd)
        guard = self._separate(launch)
        working = self._provide_private(launch, user, guard)
        try:
            parts = path_parts(launch.node_id, launch.directory)
            stdout, stderr = self._nodes.prepare_task(
                parts,
                keep_contents=launch.retry or launch.resumes,
                keep_output=launch.resumes,
                working=working,
                guard=guard if launch.directory == layout.STARTUP else None,
                uid=user.uid if user else None,
            )
            prepared = Prepared(parts, stdout, stderr, user)
            if user is not None:
                self._hand_over(launch, prepared, user)
            self._spool.open(launch, stdout, stderr, is_brief=is_brief)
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
            read_only=read_only_folders(launch.mounts),
            writable=self._writable_folders(launch),
            stash=self._spool.stash if launch.log else "",
        )
        try:
            if launch.coordinator_config is not None:
                start = _service_start(start, user)
                return self._start_service(parts, start, (stdout, stderr))
            if streams is not None:
                return Spawned(parts, start, self.supervisor.shims.start(start, streams), (stdout, stderr))
            return self._start_relayed(parts, start, (stdout, stderr))
        except OSError as error:
            prepared.close()
            raise refusal_of(start, error) from error

    def _account_of(self, launch: Launch) -> User | None:
        """That of its job's launches which are not elevated."""
        return self._find(launch.unix_user or self._task_user)

    def _find(self, name: str | None) -> User | None:
        if name is None:
            return None
        if name not in self._users:
            self._users[name] = find_user(name)
        return self._users[name]

    def _separate(self, launch: Launch) -> Callable[[Descriptor], None] | None:
        """Close the directories above the launch's to other users. Returns what closes a further one."""
        try:
            if launch.unix_user is not None and not self._separation.is_on:
                self.begin_separation()
            if not self._separation.is_on:
                return None
            account, parts = self._account_of(launch), path_parts(launch.node_id, launch.directory)
            self._separation.guard_node(launch.node_id, account)
            if launch.directory != layout.STARTUP:
                self._separation.guard_job(parts[:JOB_DEPTH], account)
            if launch.shared != layout.SHARED:
                self._separation.guard_shared(path_parts(launch.node_id, launch.shared), account)
        except OSError as error:
            raise RefusalError.of(directory_failure(error, "protect", (launch.node_id, launch.directory))) from error
        self.guard_packages(launch)
        return partial(admit, user=account)

    def _provide_private(
        self, launch: Launch, user: User | None, guard: Callable[[Descriptor], None] | None
    ) -> Path | None:
        if launch.private is None:
            return None
        path = self.workspace.working(launch.private)
        try:
            # If the agent may not change owners, the handing over that follows says so.
            with self.workspace.provide(launch.private, guard) as working, suppress(PermissionError):
                Copier(user).give(working)
        except OSError as error:
            raise RefusalError.of(directory_failure(error, "create", (str(path),))) from error
        return path

    def _hand_over(self, launch: Launch, prepared: Prepared, user: User) -> None:
        try:
            hand_over(
                self._nodes,
                prepared.parts,
                user,
                with_parent=launch.is_member,
                with_shared=launch.shared == layout.SHARED,
                closed=(NODE_DEPTH, JOB_DEPTH) if self._separation.is_on else (),
            )
        except BaseException:
            prepared.close()
            raise

    def _start_relayed(self, parts: tuple[str, ...], start: Start, files: tuple[int, int]) -> Spawned:
        # Each outlet, and then its inlet.
        ends: tuple[int, ...] = ()
        try:
            ends = os.pipe()
            ends += os.pipe()
            shim = self.supervisor.shims.start(start, (self._stdin, *ends[1::2], *ends[::2], *files))
        except OSError:
            for end in ends:
                os.close(end)
            raise
        os.close(ends[1])
        os.close(ends[3])
        return Spawned(parts, start, shim, files, outlets=ends[::2])

    def _writable_folders(self, launch: Launch) -> tuple[str, ...]:
        """A read-only mount may hold another mount, or the agent's directory with the task's own."""
        if not launch.mounts:
            return ()
        return (str(self._nodes.path.parent), *(mount.folder for mount in launch.mounts if not mount.is_read_only))

    def _start_service(self, parts: tuple[str, ...], start: Start, files: tuple[int, int]) -> Spawned:
        with ExitStack() as theirs, ExitStack() as ours:
            stdin, to_service = os.pipe()
            theirs.callback(os.close, stdin)
            ours.callback(os.close, to_service)
            from_service, stdout = os.pipe()
            theirs.callback(os.close, stdout)
            ours.callback(os.close, from_service)
            shim = self.supervisor.shims.start(start, (stdin, stdout, files[1]))
            ours.pop_all()
        return Spawned(parts, start, shim, files, (to_service, from_service))


def refusal_of(start: Start, error: OSError | ValueError) -> RefusalError:
    uid = start.identity[0] if start.identity else None
    refusal = RefusalError.of(command_failure(error, start.arguments, start.working, uid))
    refusal.__cause__ = error
    return refusal


def _service_start(start: Start, user: User | None) -> Start:
    arguments, environment = module_command("batchyard.training.hosted"), with_our_imports(start.environment)
    if user is None:
        return Start(arguments, environment, start.working)
    # The user may be unable to read our installation, so it starts as root, away from anything of theirs.
    return Start([*arguments, str(user.uid), str(user.gid)], environment | {"HOME": "/", "PATH": os.defpath}, "/")


def _require_confined(launch: Launch, user: User | None) -> None:
    if launch.owner is Owner.AGENT:
        raise RefusalError("NotTrusted", confinement.NO_ELEVATION)
    if launch.unix_user is None or user is None:
        raise user_refusal(launch.unix_user or own_name(), "an untrusted user's need an account of their own")
    if launch.container and (problem := confinement.container_problem(launch.container, in_place=bool(launch.cwd))):
        raise RefusalError("NotTrusted", problem)


def _check_folder(path: str) -> None:
    """Else its absence would pass for the program's, and a container runtime would make it."""
    try:
        os.stat(f"{path}/.")
    except OSError as error:
        raise RefusalError.of(entry_failure(error, path)) from error

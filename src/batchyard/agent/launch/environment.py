"""The directories and variables of a launch."""

import os
from pathlib import Path
from typing import NamedTuple

from batchyard.agent.files.users import User, home_of, own_name
from batchyard.agent.launch.interception import Interception, reaches_proxy
from batchyard.agent.launch.trust import ServerTrust
from batchyard.agent.private.workspace import Workspace
from batchyard.model import layout
from batchyard.model.protocol.messages import Launch


class LaunchPaths(NamedTuple):
    """All are absolute."""

    root: str
    task: str
    # In place this is still a directory of ours, so that a fresh HOME puts no dot files into the user's folder.
    home: str
    working: str
    # For a container that is intercepted or calls the server: the directory of the authorities that it is to trust.
    authorities: str = ""


class Environments:
    def __init__(
        self,
        nodes: Path,
        workspace: Workspace,
        tools: Path,
        address: str,
        interception: Interception,
        trust: ServerTrust,
    ) -> None:
        self._interception = interception
        self._trust = trust
        self._workspace = workspace
        self._nodes = str(nodes)
        self._tools = tools
        self._member_defaults = _member_defaults(address)
        self._own_name = own_name()
        self._base: dict[str, str] = {}
        self._account: dict[str, str] = {}
        self._reserved_bytes = "0"

    def configure(self, base: dict[str, str], least_free_bytes: int) -> None:
        self._base = base
        self._account = {name: value for name, value in base.items() if name.startswith("AZ_BATCH_")}
        self._reserved_bytes = str(least_free_bytes)

    def paths(self, launch: Launch) -> LaunchPaths:
        root = f"{self._nodes}/{launch.node_id}"
        task = f"{root}/{launch.directory}"
        home = f"{task}/{layout.WORKING}" if launch.private is None else str(self._workspace.working(launch.private))
        authorities = str(self._interception.directory) if reaches_proxy(launch) else ""
        if not authorities and self._trust.is_for_container(launch):
            authorities = str(self._trust.directory)
        return LaunchPaths(root, task, home, launch.cwd or home, authorities)

    def on_host(self, launch: Launch, user: User | None) -> dict[str, str]:
        base = self._base
        if launch.inherited is not None:
            base = {"HOME": home_of(user), **launch.inherited, **self._account}
        elif launch.real_home:
            base = {**base, "HOME": home_of(user)}
        paths = self.paths(launch)
        environment = self._build(base, launch, paths, user)
        # In the user's own folder, a name must find the same program as it does in their shell.
        ours = () if launch.cwd else (f"{paths.root}/{launch.shared}", paths.working)
        environment["PATH"] = ":".join(filter(None, (environment.get("PATH", os.defpath), *ours)))
        if launch.needs_tools:
            environment["PATH"] += f":{self._tools}"
        environment |= self._trust.variables(environment)
        return environment | self._interception.variables(launch, environment, paths.working)

    def in_container(self, launch: Launch, user: User | None) -> dict[str, str]:
        """The host's PATH and locale mean nothing to an image, which has its own."""
        paths = self.paths(launch)
        environment = self._build(self._account, launch, paths, user)
        if paths.authorities:
            environment |= self._trust.variables(environment)
        if reaches_proxy(launch):
            environment |= self._interception.variables(launch, environment, paths.working)
        return environment

    def _build(self, base: dict[str, str], launch: Launch, paths: LaunchPaths, user: User | None) -> dict[str, str]:
        root, task, home, working, _ = paths
        return {
            "HOME": home,
            **(self._member_defaults if launch.is_member else {}),
            **base,
            **({"PWD": working} if launch.cwd or launch.private or "PWD" in base else {}),
            **launch.environment,
            **{name: f"{root}/{path}".rstrip("/") for name, path in launch.directory_variables.items()},
            "AZ_BATCH_NODE_ROOT_DIR": root,
            "AZ_BATCH_NODE_SHARED_DIR": f"{root}/{launch.shared}",
            "AZ_BATCH_NODE_STARTUP_DIR": f"{root}/{layout.STARTUP}",
            "AZ_BATCH_NODE_MOUNTS_DIR": f"{root}/{layout.MOUNTS}",
            "AZ_BATCH_TASK_DIR": task,
            "AZ_BATCH_TASK_WORKING_DIR": working,
            "AZ_BATCH_CERTIFICATES_DIR": f"{task}/{layout.CERTIFICATES}",
            "AZ_BATCH_TASK_USER": self._own_name if user is None else user.name,
            "AZ_BATCH_TASK_RESERVED_EPHEMERAL_DISK_SPACE_BYTES": self._reserved_bytes,
        }


def package_directories(launch: Launch) -> list[str]:
    """Of the pool's application packages and its own, relative to the node's root."""
    return [path for path in launch.directory_variables.values() if path.startswith(f"{layout.APPLICATIONS}/")]


def _member_defaults(address: str) -> dict[str, str]:
    """Gloo would listen wherever the host's name resolves to, which other hosts often cannot reach."""
    if address.startswith("127."):
        return {}
    import psutil

    for interface, entries in psutil.net_if_addrs().items():
        if any(entry.address == address for entry in entries):
            return {"GLOO_SOCKET_IFNAME": interface}
    return {}

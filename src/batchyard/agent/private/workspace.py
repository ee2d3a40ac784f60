"""Where a machine keeps private directories. They lie outside its nodes, and so outlive them.

    work/JOB_ID.JOB/TASK_ID.TASK.GENERATION/   a task's folder, which is the agent's own
        wd/, wd.json                           the working directory, and its manifest
        wd-RANK/, wd-RANK.json                 a gang's further ones
        restoring, restored-TRY                how far they have been brought from storage

The keys make each name unique, and the ids are for people.
"""

import os
import re
from collections.abc import Callable, Iterator
from contextlib import suppress
from pathlib import Path

from batchyard.agent.files.trash import Trash
from batchyard.agent.private.spares import Spares
from batchyard.host.descriptors import Descriptor, make_accessible, open_directory
from batchyard.model import layout
from batchyard.model.protocol.file_requests import DiscardDirectories
from batchyard.model.protocol.messages import PrivateDirectory

# A task user must get through, but need not see the names.
_FOLDER_MODE = 0o711
_WORKING_NAME = re.compile(rf"{layout.WORKING}(?:-([1-9][0-9]*))?")


def working_name(rank: int) -> str:
    return f"{layout.WORKING}-{rank}" if rank else layout.WORKING


def manifest_name(rank: int) -> str:
    return f"{working_name(rank)}.json"


def ranks_in(folder: Descriptor) -> list[int]:
    """Of the working directories in a task's folder."""
    return sorted(int(match[1] or 0) for name in os.listdir(folder.path) if (match := _WORKING_NAME.fullmatch(name)))


class Workspace:
    def __init__(self, path: Path, trash: Trash) -> None:
        self.path = path
        self.trash = trash
        self.spares = Spares(trash)

    def folder(self, private: PrivateDirectory) -> Path:
        job, task = f"{private.job_id}.{private.job}", f"{private.task_id}.{private.task}.{private.generation}"
        return self.path / job / task

    def working(self, private: PrivateDirectory) -> Path:
        return self.folder(private) / working_name(private.rank)

    def open_folder(self, private: PrivateDirectory) -> Descriptor:
        return Descriptor(os.open(self.folder(private), os.O_PATH | os.O_DIRECTORY | os.O_NOFOLLOW))

    def open(self, private: PrivateDirectory) -> Descriptor:
        with self.open_folder(private) as folder:
            return open_directory(folder, working_name(private.rank))

    def provide(self, private: PrivateDirectory, guard: Callable[[Descriptor], None] | None = None) -> Descriptor:
        """Open the working directory, which is made if need be. `guard` first gets the job's folder and the task's."""
        _make_folder(self.folder(private))
        name = working_name(private.rank)
        with self.open_folder(private) as folder:
            make_accessible(folder)
            if guard is not None:
                with open_directory(folder, "..") as job:
                    guard(job)
                guard(folder)
            with suppress(FileExistsError):
                os.mkdir(name, dir_fd=folder)
            try:
                working = open_directory(folder, name)
            except NotADirectoryError:
                # The last try put a link or a file in its place.
                os.rename(name, f"{name}.{os.urandom(4).hex()}", src_dir_fd=folder, dst_dir_fd=folder)
                os.mkdir(name, dir_fd=folder)
                working = open_directory(folder, name)
        with suppress(OSError):  # If the rights matter, the next step fails and says so.
            make_accessible(working)
        return working

    def remove_if_empty(self, private: PrivateDirectory) -> bool:
        """Whether the task's folder held only an empty working directory, and is now gone."""
        folder = self.folder(private)
        try:
            if os.listdir(folder) != [working_name(private.rank)]:
                return False
            self.working(private).rmdir()
            folder.rmdir()
        except OSError:
            return False
        with suppress(OSError):
            folder.parent.rmdir()
        return True

    def discard(self, request: DiscardDirectories) -> None:
        for job in self._jobs(request.job):
            if request.tasks is None:
                self._throw_away(self.path, [job.name])
                continue
            with suppress(FileNotFoundError):
                self._throw_away(job, [name for name in os.listdir(job) if _is_due(name, request.tasks)])
            with suppress(OSError):
                job.rmdir()

    def _jobs(self, key: int) -> Iterator[Path]:
        return self.path.glob(f"*.{key}")

    def _throw_away(self, parent: Path, names: list[str]) -> None:
        with Descriptor(os.open(parent, os.O_RDONLY | os.O_DIRECTORY)) as held:
            for name in names:
                with suppress(FileNotFoundError):
                    self.trash.discard(held, name)
            os.fsync(held)


def _make_folder(path: Path) -> None:
    """It makes a parent again that a discard removes in between."""
    while True:
        try:
            path.mkdir(mode=_FOLDER_MODE)
        except FileExistsError:
            return
        except FileNotFoundError:
            _make_folder(path.parent)
        else:
            # The umask may have taken the way through.
            path.chmod(_FOLDER_MODE)
            return


def _is_due(name: str, generations: dict[int, int]) -> bool:
    try:
        task, generation = map(int, name.split(".")[-2:])
    except ValueError:
        return False
    return generation < generations.get(task, 0)

"""Takes a task's directories from one machine to another, by way of storage.

The server has every machine of the last try save its directories before it launches a try on others. There each
directory is then made to match what is stored. Until all on the machine do, none of them counts as the task's work.
"""

import errno
import os
import pwd
from contextlib import suppress
from functools import partial

from msgspec.structs import replace

from batchyard.agent.files.copying import in_thread
from batchyard.agent.private.carry import current_contents
from batchyard.agent.private.contents import date_folders, move_in, remove, scan
from batchyard.agent.private.manifest import Survey
from batchyard.agent.private.selection import describe, versioned
from batchyard.agent.private.workspace import Workspace, manifest_name, ranks_in, working_name
from batchyard.agent.process.transfers import TransferRunner
from batchyard.host.descriptors import Descriptor
from batchyard.model.protocol.directories import Directory, Kind, saved_files, task_route
from batchyard.model.protocol.messages import PrivateDirectory, Save
from batchyard.model.protocol.transfers import SaveDirectory

# Empty files in the task's folder. Unlike a manifest, they are never rewritten, so no crash can undo a finished move.
_RESTORING = "restoring"
_RESTORED = "restored-{}"


def awaits_restoring(folder: Descriptor, private: PrivateDirectory) -> bool:
    names = set(os.listdir(folder.path))
    if private.moved:
        return _RESTORED.format(private.moved) not in names
    if _RESTORING in names:
        return True
    # The task has stayed here, but someone may have removed its directories.
    ranks = ranks_in(folder)
    has_no_manifest = names.isdisjoint(map(manifest_name, ranks))
    return private.is_stored and has_no_manifest and not any(Survey(folder, rank).look().written for rank in ranks)


def begin_restoring(folder: Descriptor) -> None:
    os.close(os.open(_RESTORING, os.O_CREAT | os.O_WRONLY, 0o600, dir_fd=folder))


def present_versions(survey: Survey) -> frozenset[str]:
    """A file that a power cut has emptied is not the version that it was."""
    seen = survey.manifest.seen
    whole = (path for path, stamp in survey.written.items() if stamp.size or not (path in seen and seen[path].size))
    return frozenset(map(survey.version, whole))


def take_restored(survey: Survey, incoming: Descriptor, restored: Directory, number: int) -> None:
    """Whatever else the directory holds, a later try has replaced or removed."""
    entries = [entry.unescaped() for entry in restored.entries]
    versions = {entry.path: entry.version for entry in entries}
    with survey.open() as working:
        remove(
            working,
            [*survey.untouched, *(each for each in survey.written if survey.version(each) != versions.get(each))],
        )
        move_in(incoming, working, overwrite=True)
        folders = (entry for entry in entries if entry.kind is Kind.FOLDER)
        date_folders(working, {entry.path: entry.modified for entry in folders if entry.modified is not None})
        found = scan(working)
    manifest = survey.manifest
    manifest.seen = {path: stamp for path, stamp in found.items() if path in versions}
    manifest.versions = {path: versions[path] for path in manifest.seen}
    origins = ((entry.path, entry.origin) for entry in entries if entry.path in manifest.seen)
    manifest.origins = {path: origin for path, origin in origins if origin is not None and origin != survey.rank}
    manifest.given, manifest.passed_over, manifest.carried = {}, restored.elsewhere, number
    survey.save(durably=True)


def drop_unused(workspace: Workspace, folder: Descriptor, private: PrivateDirectory) -> None:
    """The directories of ranks that are now elsewhere were saved before the move."""
    for rank in set(ranks_in(folder)).difference(private.local_ranks):
        workspace.trash.discard(folder, working_name(rank))
        remove(folder, [manifest_name(rank)])


def end_restoring(folder: Descriptor, private: PrivateDirectory) -> None:
    os.rename(_RESTORING, _RESTORED.format(private.moved), src_dir_fd=folder, dst_dir_fd=folder)
    with Descriptor(os.open(folder.path, os.O_RDONLY | os.O_DIRECTORY)) as opened:
        os.fsync(opened)


async def save(workspace: Workspace, transfers: TransferRunner, folder: Descriptor, order: Save) -> None:
    """For the holder of the task's lock. Raises OSError or RefusalError."""
    for transfer in await in_thread(partial(_transfers, workspace, folder, order)):
        await transfers.run(transfer)


def _transfers(workspace: Workspace, folder: Descriptor, order: Save) -> list[SaveDirectory]:
    private = order.private
    if awaits_restoring(folder, private):
        return []
    surveys, transfers = [Survey(folder, rank).look() for rank in ranks_in(folder)], []
    for survey in surveys:
        working = str(workspace.working(replace(private, rank=survey.rank)))
        contents = Directory(
            task=private.task,
            generation=private.generation,
            rank=survey.rank,
            number=order.try_number,
            entries=versioned(describe(current_contents(survey, surveys), working), survey),
            obsolete=survey.obsolete(),
            elsewhere=survey.manifest.passed_over,
            is_saved=True,
        )
        if not survey.manifest.ready:
            survey.manifest.ready = order.try_number
            # A full disk must not keep the files from leaving it.
            with suppress(OSError):
                survey.save()
        transfers.append(
            SaveDirectory(
                storage=None,
                scope=private.transfer_scope,
                user=_owner(folder, survey.rank),
                directory=working,
                route=f"{task_route(private)}/stored",
                folder=saved_files(private.outputs_folder, private.task),
                contents=contents,
            )
        )
    return transfers


def _owner(folder: Descriptor, rank: int) -> str | None:
    """A directory was given to its task's user, and is read with no more than that user's rights."""
    uid = os.lstat(working_name(rank), dir_fd=folder).st_uid
    if uid == os.geteuid():
        return None
    try:
        return pwd.getpwuid(uid).pw_name
    except KeyError:
        raise OSError(errno.EPERM, f"its owner, user {uid}, is unknown") from None

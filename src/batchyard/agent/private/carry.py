"""Makes a gang's directories on one machine agree, as far as that loses nothing.

An entry belongs to the directory in which it was written, and the others get copies. To write or remove it in any of
them does so in all. Where two directories each wrote a path of their own accord, each keeps its own.
"""

import os
from collections.abc import Sequence
from contextlib import suppress

from batchyard.agent.files.copying import Copier
from batchyard.agent.files.rights import ClosedError, Rights
from batchyard.agent.private.contents import Contents, Stamp, date_folders, remove
from batchyard.agent.private.manifest import Survey
from batchyard.agent.private.workspace import ranks_in
from batchyard.host.descriptors import Descriptor, make_accessible, open_directory
from batchyard.model.protocol.directories import Kind
from batchyard.model.protocol.messages import PrivateDirectory

# In the task's folder, for a copy that is not whole yet.
_PARTIAL = "carried.partial"


def carry(folder: Descriptor, private: PrivateDirectory, number: int, copier: Copier) -> None:
    """The first launch of a try does this for every directory, before any member can run. Later ones find it done."""
    ranks = ranks_in(folder)
    if len(ranks) == len(private.ranks) == 1 or Survey(folder, private.rank).manifest.carried >= number:
        return
    surveys = [Survey(folder, rank) for rank in ranks]
    behind = [survey.look() for survey in surveys if survey.manifest.carried < number]
    try:
        for survey, paths in [(each, _outdated(each, behind)) for each in behind]:
            _drop(survey, paths)
        for survey in behind:
            if survey.rank in private.ranks:
                _fill(folder, survey, surveys, copier)
        for survey in behind:
            _restore_folder_times(survey)
            _record_origins(survey, number)
    finally:
        # After a stop or a fault too, as a copy that is not recorded would pass for the member's own.
        for survey in behind:
            survey.save()


def current_contents(survey: Survey, surveys: Sequence[Survey]) -> Contents:
    """What was written in or copied to a directory, and no other on this machine has since replaced or removed."""
    outdated = _outdated(survey, surveys)
    return {path: stamp for path, stamp in survey.written.items() if path not in outdated}


def own_contents(folder: Descriptor, survey: Survey, ranks: Sequence[int]) -> Contents:
    """What was written in a directory and is still the gang's latest word on that path.

    Given the `ranks` of the last try, one directory also answers for its copies from those that sat that try out.
    """
    if not survey.manifest.seen:
        return dict(survey.written)
    others = [Survey(folder, rank).look() for rank in ranks_in(folder) if rank != survey.rank]
    idle = {other.rank for other in others if other.manifest.ready < survey.manifest.ready}
    origins = {survey.rank}
    if all(other.rank in idle or other.rank > survey.rank for other in others):
        origins |= idle
    if survey.rank == 0:
        origins |= set(survey.manifest.origins.values()).difference(ranks)
    return {path: stamp for path, stamp in current_contents(survey, others).items() if survey.origin(path) in origins}


def open_as(rights: Rights, working: Descriptor, parts: Sequence[str]) -> Descriptor:
    """Open a folder, if these rights let one list it and all on the way."""
    folder = Descriptor(os.dup(working))
    for step in parts:
        with folder as above, open_directory(above, step) as inner:
            rights.require(inner, os.R_OK | os.X_OK)
            folder = Descriptor(os.dup(inner))
    return folder


def _outdated(survey: Survey, others: Sequence[Survey]) -> set[str]:
    """The entries that the last try left alone here, but wrote or removed in another directory."""
    return {
        path
        for path in survey.written
        if survey.is_as_before(path)
        and any(not other.is_as_before(path) and other.origin_before(path) == survey.origin(path) for other in others)
    }


def _drop(survey: Survey, paths: set[str]) -> None:
    if paths:
        with survey.open() as working:
            remove(working, paths)
    for path in paths:
        del survey.written[path], survey.manifest.seen[path]
        survey.manifest.origins.pop(path, None)
        survey.manifest.versions.pop(path, None)


def _fill(folder: Descriptor, survey: Survey, sources: Sequence[Survey], copier: Copier) -> None:
    """Copy what a directory lacks, from the lowest rank that has it."""
    for source in sources:
        for path, stamp in list(source.written.items()):
            was_removed = path in survey.manifest.seen and source.is_as_before(path)
            if path in survey.written or was_removed:
                continue
            # The source may be in use already, and an entry of another kind may be in the way.
            with suppress(FileNotFoundError, NotADirectoryError, IsADirectoryError, ClosedError):
                with source.open() as theirs, survey.open() as ours:
                    copy = _copy(folder, theirs, ours, path, stamp, copier)
                survey.written[path] = survey.manifest.seen[path] = copy
                survey.manifest.origins[path] = source.origin(path)
                survey.manifest.versions[path] = source.version(path)


def _copy(folder: Descriptor, source: Descriptor, target: Descriptor, path: str, stamp: Stamp, copier: Copier) -> Stamp:
    *parts, name = path.split("/")
    # Before anything is made, as even the name of a folder may not be the account's to know.
    os.close(open_as(copier.rights, source, parts))
    parent = Descriptor(os.dup(target))
    for step in parts:
        with parent as above:
            make_accessible(above)
            parent = copier.make_folder(above, step)
    with parent:
        make_accessible(parent)
        if stamp.kind is Kind.FOLDER:
            os.close(copier.make_folder(parent, name, stamp.mode))
            return Stamp.of(parent, name)._replace(modified=stamp.modified)
        remove(folder, [_PARTIAL])
        with open_as(copier.rights, source, parts) as theirs:
            copier.copy_leaf(theirs, name, folder, _PARTIAL, copier.rights)
        # Programs find their latest checkpoint by its time.
        os.utime(_PARTIAL, ns=(stamp.modified, stamp.modified), dir_fd=folder, follow_symlinks=False)
        os.rename(_PARTIAL, name, src_dir_fd=folder, dst_dir_fd=parent)
        return Stamp.of(parent, name)


def _restore_folder_times(survey: Survey) -> None:
    if times := {path: stamp.modified for path, stamp in survey.written.items() if stamp.kind is Kind.FOLDER}:
        with survey.open() as working:
            date_folders(working, times)


def _record_origins(survey: Survey, number: int) -> None:
    origins = {path: origin for path in survey.written if (origin := survey.origin(path)) != survey.rank}
    manifest = survey.manifest
    manifest.versions = {path: version for path, version in manifest.versions.items() if survey.is_as_before(path)}
    manifest.seen, manifest.origins, manifest.carried = dict(survey.written), origins, number

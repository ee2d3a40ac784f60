"""Tells a client what a task wrote on this machine, whether or not it was ever collected."""

import os
from collections.abc import Iterator
from contextlib import suppress
from functools import cache

from msgspec.structs import replace

from batchyard.agent.files.rights import Rights
from batchyard.agent.files.safe_paths import public_name
from batchyard.agent.private.carry import current_contents, open_as
from batchyard.agent.private.contents import Contents
from batchyard.agent.private.manifest import Survey
from batchyard.agent.private.moving import awaits_restoring
from batchyard.agent.private.selection import describe, versioned
from batchyard.agent.private.workspace import Workspace, ranks_in
from batchyard.model.protocol.directories import Directory
from batchyard.model.protocol.messages import PrivateDirectory


def list_written(workspace: Workspace, latest: PrivateDirectory, rights: Rights) -> Iterator[Directory]:
    """Of each generation up to the latest. An entry is marked as an output if it is in storage as it is here."""
    for generation in range(latest.generation + 1):
        private = replace(latest, generation=generation, moved=latest.moved if generation == latest.generation else 0)
        with suppress(FileNotFoundError), workspace.open_folder(private) as folder:
            ranks = () if awaits_restoring(folder, private) else ranks_in(folder)
            surveys = [Survey(folder, rank).look() for rank in ranks]
            for survey in surveys:
                rank, own = survey.rank, _visible(survey, current_contents(survey, surveys), rights)
                stored = [path for path, stamp in own.items() if stamp.is_still(survey.manifest.outputs.get(path))]
                entries = versioned(describe(own, str(workspace.working(replace(private, rank=rank))), stored), survey)
                shown = (
                    replace(each, path=public_name(each.path), target=public_name(each.target)) for each in entries
                )
                yield Directory(
                    generation=generation,
                    rank=rank,
                    number=max(each.manifest.ready for each in surveys),
                    entries=tuple(shown),
                    obsolete=survey.obsolete(),
                    elsewhere=survey.manifest.passed_over,
                    is_saved=True,
                )


def _visible(survey: Survey, written: Contents, rights: Rights) -> Contents:
    """Without what lies in folders that the task's account could not list."""
    if not (written and rights.follows_owner):
        return written

    @cache
    def may_list(folder: str) -> bool:
        try:
            os.close(open_as(rights.inside(working), working, folder.split("/") if folder else []))
        except OSError:
            return False
        return True

    with survey.open() as working:
        return {path: stamp for path, stamp in written.items() if may_list(path.rpartition("/")[0])}

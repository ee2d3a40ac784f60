"""Tells a client what a task wrote on this machine, whether or not it was ever collected."""

from collections.abc import Iterator
from contextlib import suppress

from msgspec.structs import replace

from batchyard.agent.files.safe_paths import public_name
from batchyard.agent.private.carry import own_contents
from batchyard.agent.private.manifest import Survey
from batchyard.agent.private.selection import describe
from batchyard.agent.private.workspace import Workspace, ranks_in
from batchyard.model.protocol.directories import Directory
from batchyard.model.protocol.messages import PrivateDirectory


def list_written(workspace: Workspace, latest: PrivateDirectory) -> Iterator[Directory]:
    """Of each generation up to the latest. An entry is marked as an output if it is in storage as it is here."""
    for generation in range(latest.generation + 1):
        private = replace(latest, generation=generation)
        with suppress(FileNotFoundError), workspace.open_folder(private) as folder:
            for rank in ranks_in(folder):
                survey = Survey(folder, rank).look()
                own = own_contents(folder, survey)
                stored = [path for path, stamp in own.items() if stamp.is_still(survey.manifest.outputs.get(path))]
                entries = describe(own, str(workspace.working(replace(private, rank=rank))), stored)
                shown = (
                    replace(each, path=public_name(each.path), target=public_name(each.target)) for each in entries
                )
                yield Directory(generation=generation, rank=rank, number=survey.manifest.ready, entries=tuple(shown))

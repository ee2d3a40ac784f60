"""A task's working directory and its stored outputs. A session reaches nothing else on a node or in the storage."""

from dataclasses import replace
from functools import partial

import msgspec
from starlette.concurrency import run_in_threadpool
from starlette.responses import Response

from batchyard.api.batch.files import Folder, send_file, task_folder
from batchyard.api.batch.tasks import addressed_task
from batchyard.api.http.replies import Json, json_reply
from batchyard.api.http.request import ApiRequest
from batchyard.api.http.streaming import OpenFileResponse
from batchyard.model import layout
from batchyard.model.errors import BatchError
from batchyard.model.protocol.directories import Kind
from batchyard.model.protocol.file_requests import FileEntry, ListFiles
from batchyard.model.specs.runs import OUTPUTS_CONTAINER
from batchyard.store.queries.view import View
from batchyard.web.views.values import milliseconds, number

PAGE = 50


async def list_files(request: ApiRequest) -> Response:
    """A page of one `folder`, from the name `after` on. Files come and go, so their absence is no fault."""
    job, _, _ = request.read(partial(addressed_task, request))
    if job.spec.run and job.spec.run.cwd:
        return json_reply({"inPlace": job.spec.run.cwd})
    prefix = "/".join([layout.WORKING, *_parts(request, "folder"), ""])
    after = prefix + request.options["after"] if "after" in request.options else ""
    try:
        folder = request.read(partial(_folder, request))
        listing = ListFiles(place=folder.place, recursive=False, limit=PAGE + 1, prefix=prefix, after=after)
        found = (await folder.ask(listing)).entries
    except BatchError as error:
        if error.code in ("InvalidQueryParameterValue", "Forbidden"):
            raise
        return json_reply({"problem": error.values.get("Reason", error.message)})
    return json_reply({"value": list(map(_show, found[:PAGE])), "hasMore": len(found) > PAGE})


async def get_file(request: ApiRequest) -> Response:
    path = "/".join([layout.WORKING, *_parts(request, "path")])
    return await send_file(request, request.read(partial(_folder, request)), path)


async def list_outputs(request: ApiRequest) -> Response:
    job, task, _ = request.read(partial(addressed_task, request))
    skip, stored = number(request, "skip"), []
    if job.outputs_folder:
        stored = await run_in_threadpool(request.storage.outputs.entries, job.outputs_folder, task.id, task.key)
    files = [entry for entry in stored if entry.kind is Kind.FILE]
    shown = [{"name": entry.path.partition("/")[2], "size": entry.size} for entry in files[skip : skip + PAGE]]
    return json_reply({"value": shown, "count": len(files), "size": sum(entry.size for entry in files)})


async def get_output(request: ApiRequest) -> Response:
    job, task, _ = request.read(partial(addressed_task, request))
    if not job.outputs_folder:
        raise BatchError("FileNotFound", "The job keeps no outputs.")
    name = f"{job.outputs_folder}/{task.id}/{request.segment('path')}"
    return OpenFileResponse(request, await run_in_threadpool(request.storage.containers.open, OUTPUTS_CONTAINER, name))


def _parts(request: ApiRequest, name: str) -> list[str]:
    """Beside the working directory lie the task's certificates."""
    text = request.segment(name) if name in request.http.path_params else request.options.get(name, "")
    parts = [part for part in text.replace("\\", "/").split("/") if part not in ("", ".")]
    if ".." in parts:
        raise BatchError("FileAccessDenied", "The path leads outside the working directory.")
    return parts


def _folder(request: ApiRequest, view: View) -> Folder:
    """In a gang, that of the member `rank`."""
    folder, rank = task_folder(request, view), number(request, "rank")
    job, task, spec = addressed_task(request, view)
    if task.gang is None or rank == 0:
        return folder
    nodes = [member.node_id for member in task.gang.members]
    if rank >= len(nodes):
        raise request.bad_option("rank", f"expected a rank below {len(nodes)}")
    if (machine := view.machine_of(nodes[rank])) is None:
        raise BatchError("TaskFilesUnavailable", f"Node {nodes[rank]} has been removed.")
    holder = nodes.index(nodes[rank]) if spec.gang and spec.gang.shared_directory else rank
    place = msgspec.structs.replace(
        folder.place,
        node_id=nodes[rank],
        directory=layout.member_directory(job.spec.id, task.id, rank),
        private=folder.place.private and msgspec.structs.replace(folder.place.private, rank=holder),
    )
    return replace(folder, machine=machine, place=place)


def _show(entry: FileEntry) -> Json:
    shown = {"name": entry.name.rpartition("/")[2], "modified": milliseconds(entry.modified)}
    return shown | ({"isDirectory": True} if entry.is_directory else {"size": entry.size})

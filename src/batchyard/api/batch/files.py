"""The files of tasks and nodes. They lie with the agents, which also keep each path inside its directory."""

from collections.abc import AsyncIterator
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import partial
from urllib.parse import quote

from starlette.responses import Response, StreamingResponse

from batchyard.api.batch.nodes import addressed_node
from batchyard.api.batch.tasks import addressed_task
from batchyard.api.http.lists import list_query, page_reply
from batchyard.api.http.replies import Json, changed, needs_sending
from batchyard.api.http.request import ApiRequest
from batchyard.api.http.streaming import byte_range
from batchyard.api.render import urls
from batchyard.api.render.tasks import files_directory
from batchyard.model import layout
from batchyard.model.errors import BatchError
from batchyard.model.protocol.file_requests import (
    LARGEST_READ,
    DeleteFile,
    FileEntry,
    FileReply,
    FileRequest,
    ListFiles,
    Place,
    ReadFile,
    StatFile,
)
from batchyard.model.protocol.messages import PrivateDirectory
from batchyard.model.records import JobRecord, TaskRecord, TaskState
from batchyard.model.times import Instant, format_http_date, format_instant, parse_instant
from batchyard.odata import properties
from batchyard.odata.expressions import matches, required_prefix
from batchyard.service.liveness import AgentSilentError
from batchyard.service.loop import Service
from batchyard.store.queries.view import Page, View

_LAST_DATE = parse_instant("9999-12-31")


@dataclass(frozen=True)
class Folder:
    """The directory of one task or node, and the way to its agent."""

    service: Service
    machine: str
    place: Place
    owner_url: str
    code_if_unreachable: str
    # What leads from the directory of that URL to the place.
    shown_prefix: str = ""

    @property
    def name(self) -> str:
        return f"Node {self.place.node_id}" if self.place.node_id else f"The machine {self.machine}"

    async def ask(self, file_request: FileRequest) -> FileReply:
        try:
            reply = await self.service.ask(self.machine, file_request)
        except AgentSilentError as silence:
            raise BatchError("ServerBusy", str(silence)) from None
        except ConnectionError:
            raise BatchError(self.code_if_unreachable, f"{self.name} is out of reach.") from None
        if reply.error is not None:
            raise BatchError(reply.error, reply.reason)
        return reply

    async def read(self, path: str, start: int, end: int) -> bytes:
        """The first chunk of a range."""
        length = min(end - start, LARGEST_READ)
        return (await self.ask(ReadFile(place=self.place, path=path, offset=start, length=length))).data


async def list_files(request: ApiRequest) -> Response:
    query, folder = list_query(request, properties.FILES), request.read(partial(_folder, request))
    file_request = ListFiles(
        place=folder.place,
        recursive=request.flag("recursive"),
        limit=query.limit + 1,
        prefix=required_prefix(query.where, "name"),
        after=query.after,
    )
    found = (await folder.ask(file_request)).entries
    entries = found[: query.limit]
    page = Page(
        [entry for entry in entries if matches(query.where, {"name": entry.name})],
        resume=entries[-1].name if len(found) > query.limit else None,
    )
    return page_reply(request, "files", page, partial(_show, folder), ("name", "url", "isDirectory", "properties"))


async def get_file(request: ApiRequest) -> Response:
    """Serves GET and HEAD. A file that is growing is sent as far as it went when the request came."""
    return await send_file(request, request.read(partial(_folder, request)), request.segment("path"))


async def get_node_file(request: ApiRequest) -> Response:
    """Batch offers no other way to the files of a job's preparation and release, or of a subtask."""

    def find(view: View) -> tuple[Folder, str]:
        folder = _node_folder(request, view)
        directory, path = split_node_path(request, view, request.segment("path"))
        place = Place(node_id=folder.place.node_id, directory=directory)
        return replace(folder, place=place, shown_prefix=directory and f"{directory}/"), path

    return await send_file(request, *request.read(find))


def split_node_path(request: ApiRequest, view: View, path: str) -> tuple[str, str]:
    """The directory that the agent must not leave, and the path in it.

    The pool's owner has the whole node. Anyone else has the directories of their own jobs' tasks.
    """
    pool = view.pool(request.segment("pool"))
    if request.caller.may(pool.owner):
        return layout.ROOT, path
    with suppress(ValueError):
        _, name, run, task_id, rest = path.split("/", 4)
        job_id = f"{name}:{run}" if view.owner_of("job", name) is None else name
        if view.owner_of("job", job_id) == request.caller.user.id and task_id not in ("", ".", ".."):
            directory = layout.task_directory(view.job(job_id).spec.id, task_id)
            if path.startswith(f"{directory}/"):
                return directory, rest
    owner = request.service.users[pool.owner].name
    reason = f"The pool {pool.spec.id} belongs to {owner}. On its nodes you may read only your own jobs' files."
    raise BatchError("Forbidden", reason)


async def send_file(request: ApiRequest, folder: Folder, path: str) -> Response:
    conditions = request.conditions(tags=False)
    (entry,) = (await folder.ask(StatFile(place=folder.place, path=path))).entries
    headers = _headers(folder, path, entry)
    if not needs_sending(conditions, _modified(entry)):
        return Response(status_code=304, headers=headers)
    if request.method == "HEAD":
        return Response(headers=headers | {"Content-Length": str(0 if entry.is_directory else entry.size)})
    start, end = byte_range(request, "ocp-range", entry.size)
    first = await folder.read(path, start, end)
    if len(first) < LARGEST_READ:
        return Response(first, headers=headers)
    headers["Content-Length"] = str(end - start)
    return StreamingResponse(_chunks(folder, path, first, start, end), headers=headers)


async def delete_file(request: ApiRequest) -> Response:
    folder = request.read(partial(_folder, request))
    await folder.ask(DeleteFile(place=folder.place, path=request.segment("path"), recursive=request.flag("recursive")))
    return changed(request, 200)


def private_directory(job: JobRecord, task: TaskRecord) -> PrivateDirectory:
    """The task's present one. Member 0's stands for a gang."""
    return PrivateDirectory(
        job=job.key,
        job_id=job.spec.id,
        task=task.key,
        task_id=task.id,
        generation=task.private.generation,
        moved=task.private.moved,
    )


def _folder(request: ApiRequest, view: View) -> Folder:
    return task_folder(request, view) if "task" in request.http.path_params else _node_folder(request, view)


def _node_folder(request: ApiRequest, view: View) -> Folder:
    pool, node = addressed_node(request, view)
    place, url = Place(node_id=node.id, directory=layout.ROOT), urls.node(request.base, pool.spec.id, node.id)
    return Folder(request.service, node.machine, place, url, "OperationNotValidOnNode")


def task_folder(request: ApiRequest, view: View) -> Folder:
    job, task, _ = addressed_task(request, view)
    if task.node_id is None or task.state in (TaskState.ACTIVE, TaskState.PREPARING):
        raise BatchError("OperationInvalidForCurrentState", "The task has no files, as it has not started.")
    machine = view.machine_of(task.node_id)
    if machine is None:
        raise BatchError("TaskFilesUnavailable", f"Node {task.node_id} has been removed.")
    if task.cleaned:
        raise BatchError("TaskFilesCleanedup")
    private = private_directory(job, task) if job.spec.has_private_directories else None
    place = Place(node_id=task.node_id, directory=files_directory(job.spec.id, task), private=private)
    url = urls.task(request.base, job.spec.id, task.id)
    return Folder(request.service, machine, place, url, "TaskFilesUnavailable")


async def _chunks(folder: Folder, path: str, first: bytes, start: int, end: int) -> AsyncIterator[bytes]:
    yield first
    position = start + len(first)
    while position < end:
        chunk = await folder.read(path, position, end)
        if not chunk:
            raise BatchError("InvalidRange", "The file shrank while it was being sent.")
        yield chunk
        position += len(chunk)


def _show(folder: Folder, entry: FileEntry) -> Json:
    body: Json = {"name": entry.name, "url": _url(folder, entry.name), "isDirectory": entry.is_directory}
    if not entry.is_directory:
        body["properties"] = {
            "lastModified": format_instant(_modified(entry)),
            "contentLength": str(entry.size),
            "contentType": _content_type(entry.name),
            "fileMode": oct(entry.mode),
        }
    return body


def _headers(folder: Folder, path: str, entry: FileEntry) -> dict[str, str]:
    return {
        "Content-Type": _content_type(path),
        "Last-Modified": format_http_date(_modified(entry)),
        "ocp-batch-file-isdirectory": "true" if entry.is_directory else "false",
        "ocp-batch-file-mode": oct(entry.mode),
        "ocp-batch-file-url": _url(folder, path),
    }


def _modified(entry: FileEntry) -> Instant:
    """A task can give its files times that no date format can hold."""
    return min(max(entry.modified, 0), _LAST_DATE)


def _url(folder: Folder, path: str) -> str:
    return f"{folder.owner_url}/files/{quote(folder.shown_prefix + path)}"


def _content_type(path: str) -> str:
    # Anything more specific would invite a client to parse or unpack what a task wrote.
    return "text/plain" if path.endswith(".txt") else "application/octet-stream"

"""What the tasks of `run` wrote: for clients that fetch it, and for the agents that store it and pass it on."""

from base64 import b64encode
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from functools import partial
from urllib.parse import quote

import msgspec
from msgspec.structs import replace
from starlette.concurrency import run_in_threadpool
from starlette.responses import Response

from batchyard.api.batch.files import Folder, private_directory, send_file
from batchyard.api.batch.tasks import addressed_task
from batchyard.api.http.lists import list_query, page_reply
from batchyard.api.http.replies import Json, json_reply
from batchyard.api.http.request import ApiRequest
from batchyard.api.http.streaming import received
from batchyard.model.blobs import blob_route, check_blob_name
from batchyard.model.errors import BatchError
from batchyard.model.protocol.directories import (
    LARGEST_DELIVERY,
    LARGEST_ENCLOSED,
    Delivery,
    Directory,
    Entry,
    Kind,
    arrange,
    origin_of,
    surviving,
    task_route,
)
from batchyard.model.protocol.file_requests import ListWritten, Place
from batchyard.model.records import FileTally, JobRecord, JobState, TaskRecord
from batchyard.model.specs.runs import OUTPUTS_CONTAINER
from batchyard.model.times import UNLIMITED, Instant, format_instant
from batchyard.store.queries import results
from batchyard.store.queries.view import Page, View

_TASKS_IN_PAGE = 100
_MOST_NAMES = 3
# In a page of outputs.
_MOST_ENCLOSED_BYTES = 8 * 1024 * 1024
_STORAGE = "the server's storage"


async def get_results(request: ApiRequest) -> Response:
    return json_reply(await request.scan(partial(_results, request.segment("job"))))


async def list_outputs(request: ApiRequest) -> Response:
    """An item for each task. With all=true it has the task's other files too, from storage and from machines."""
    query, everything = list_query(request, {}, _TASKS_IN_PAGE), request.flag("all")
    encloses = request.flag("contents")
    job = request.read(lambda view: view.job(request.segment("job")))
    page = await request.scan(lambda view: view.tasks(job, query))
    tasks = {task.id: task for task, _ in page.items}
    stored = await run_in_threadpool(
        lambda: {each.id: _outputs(request, job, each.id, each.key) for each in tasks.values()}
    )
    if page.resume is None:
        deleted = await request.scan(partial(_deleted_tasks, request, job))
        stored |= await run_in_threadpool(lambda: {each: _outputs(request, job, each, None) for each in deleted})
    items, shown = [], await run_in_threadpool(_show_outputs, request, stored, encloses=encloses)
    for task_id, entries in shown.items():
        problems: list[str] = []
        if everything and job.spec.has_private_directories and (task := tasks.get(task_id)):
            directories, problems = await _directories(request, job, task)
            entries |= await run_in_threadpool(dict, _others(job, task, directories, set(entries)))
        items.append({"taskId": task_id, "entries": list(entries.values()), "problems": problems})
    return page_reply(request, "outputs", Page(items, page.resume), dict, ("taskId", "entries", "problems"))


async def get_private_file(request: ApiRequest) -> Response:
    job, task = request.read(partial(_addressed, request))
    machine, generation, rank = request.segment("machine"), request.segment("generation"), request.segment("rank")
    if machine not in task.private.machines or not all(
        each.isdecimal() and len(each) < 10 for each in (generation, rank)
    ):
        raise BatchError("FileNotFound", "The task has no such directory.")
    private = replace(private_directory(job, task), generation=int(generation), rank=int(rank))
    place, url = Place(node_id="", directory="", private=private), request.url.partition("/files/")[0]
    folder = Folder(request.service, machine, place, url, "TaskFilesUnavailable")
    return await send_file(request, folder, request.segment("path"))


async def list_inputs(request: ApiRequest) -> Response:
    """The outputs of the tasks that this one depends on. The size of a page counts those tasks."""
    query = list_query(request, {}, _TASKS_IN_PAGE)

    def look(view: View) -> tuple[JobRecord, list[tuple[str, int]]]:
        job = view.job(request.segment("job"))
        wanted = view.task(job, request.segment("task"))[1].depends_on
        return job, results.parents(view, job, wanted, query.after, query.limit + 1) if wanted else []

    job, found = await request.scan(look)
    parents = found[: query.limit]
    entries = await run_in_threadpool(lambda: [entry for each in parents for entry in _outputs(request, job, *each)])
    page = Page(entries, resume=parents[-1][0].lower() if len(found) > query.limit else None)
    return page_reply(request, "inputs", page, msgspec.to_builtins, ())


async def list_stored(request: ApiRequest) -> Response:
    """What the task's next try may go on from."""
    job, task = request.read(partial(_addressed, request))
    stored = await run_in_threadpool(_stored, request, job, task)
    return json_reply({"value": [each for each in stored if each.number > task.private.fresh_after]})


async def commit_stored(request: ApiRequest) -> Response:
    async with received(request, LARGEST_DELIVERY) as draft:
        delivery = await run_in_threadpool(lambda: _checked(draft.path.read_bytes()))
    directory = delivery.directory
    job, task = request.read(partial(_addressed, request))
    if job.state is JobState.DELETING or not job.outputs_folder:
        raise BatchError("OperationInvalidForCurrentState", "The job keeps no outputs.")
    if directory.task != task.key:
        raise BatchError("TaskNotFound", "The task whose files these are has been deleted.")
    outputs = request.storage.outputs

    def save() -> None:
        with outputs.writing_to(job.outputs_folder):
            stored = outputs.directories(job.outputs_folder, task.id, task.key)
            is_late = directory.generation < task.private.generation
            request.storage.saved.commit(job.outputs_folder, directory, stored, is_late=is_late)

    if directory.is_saved:
        await run_in_threadpool(save)
    else:
        check = partial(request.read, partial(_require_running, directory))
        await run_in_threadpool(outputs.receive, job.outputs_folder, task.id, delivery, check)
    return Response(status_code=204)


def _require_running(directory: Directory, view: View) -> None:
    if (directory.task, directory.number) not in results.running_tries(view, [directory.task]):
        raise BatchError("OperationInvalidForCurrentState", "The try whose outputs these are has ended.")


def _addressed(request: ApiRequest, view: View) -> tuple[JobRecord, TaskRecord]:
    return addressed_task(request, view)[:2]


def _deleted_tasks(request: ApiRequest, job: JobRecord, view: View) -> list[str]:
    """Their outputs stay as long as the job."""
    if not job.outputs_folder:
        return []
    present = set(results.task_ids(view, job))
    return [each for each in request.storage.outputs.task_ids(job.outputs_folder) if each not in present]


def _checked(body: bytes) -> Delivery:
    try:
        directory = msgspec.json.decode(body, type=Delivery)
        if directory.is_saved and (directory.enclosed or directory.has_more):
            raise ValueError("a saved directory cannot enclose files")
        for path in directory.enclosed:
            check_blob_name(path)
        for entry in directory.entries:
            check_blob_name(entry.path)
            if directory.is_saved and not entry.version:
                raise ValueError("each entry of a saved directory needs a version")
    except (msgspec.DecodeError, ValueError, RecursionError) as fault:
        raise BatchError("InvalidRequestBody", str(fault)) from None
    return directory


def _results(job_id: str, view: View) -> Json:
    job = view.job(job_id)
    total, names, tasks, expiry = FileTally(), list[str](), 0, UNLIMITED
    uncollected, uncollected_expiry = 0, UNLIMITED
    hosts, host, missed = results.hosts(view), "", list[Json]()
    for task_id, private, expires in results.tallies(view, job):
        files = private.tally or FileTally()
        missed += (
            {"taskId": task_id, "try": each.number, "machine": hosts.get(each.machine, each.machine)}
            for each in private.missed
        )
        if files.left and not total.left:
            holders = [each.machine for each in private.unsaved if each.generation == private.generation]
            if not holders:
                files = replace(files, place=_STORAGE)
            elif len(hosts) > 1:
                host = hosts.get(holders[0], holders[0])
        total += files
        if files.is_behind:
            uncollected, uncollected_expiry = uncollected + 1, min(uncollected_expiry, expires or UNLIMITED)
        names += (f"{task_id}/{name}" for name in files.left_names[: _MOST_NAMES - len(names)])
        if files.left:
            tasks, expiry = tasks + 1, min(expiry, expires or UNLIMITED)
    patterns = job.spec.run.outputs if job.spec.run else ()
    unmatched = [text for position, text in enumerate(patterns) if position not in total.matched]
    left = {"files": total.left, "bytes": total.left_bytes, "tasks": tasks, "names": names, "place": total.place}
    return {
        "version": job.outputs_version,
        "outputs": total.outputs,
        "unstoredOutputs": total.unstored,
        "unmatchedPatterns": [] if uncollected else unmatched,
        "left": left | {"machine": host} | _until(expiry),
        "uncollected": {"tasks": uncollected} | _until(uncollected_expiry),
        "missed": {"count": len(missed), "examples": missed[:_MOST_NAMES]},
    }


def _until(expiry: Instant) -> Json:
    return {"expiryTime": format_instant(expiry) if expiry < UNLIMITED else None}


def _outputs(request: ApiRequest, job: JobRecord, task_id: str, key: int | None) -> list[Entry]:
    return request.storage.outputs.entries(job.outputs_folder, task_id, key) if job.outputs_folder else []


def _stored(request: ApiRequest, job: JobRecord, task: TaskRecord) -> list[Directory]:
    """The task's outputs, and the saved copies that are not due for removal."""
    if not job.outputs_folder:
        return []
    saved = request.storage.saved.directories(job.outputs_folder, task.key)
    outputs = request.storage.outputs.directories(job.outputs_folder, task.id, task.key)
    return [*outputs, *(each for each in saved if each.generation >= task.private.kept_from)]


async def _directories(request: ApiRequest, job: JobRecord, task: TaskRecord) -> tuple[list[Directory], list[str]]:
    """Every copy of a task's directories, and a sentence for each that is the only one and cannot be had."""
    stored, problems = await run_in_threadpool(_stored, request, job, task), []
    files, hosts, listed = task.private, request.read(results.hosts), list[Directory]()
    numbers = {(copy.machine, copy.generation): copy.number for copy in files.unsaved}
    for machine in files.machines:
        lacking = " and ".join(f"try {copy.number}" for copy in files.unsaved if copy.machine == machine)
        if not lacking and machine not in files.last:
            continue
        if machine not in hosts:
            problems += [f"What task {task.id} wrote in {lacking} is gone with the machine {machine}."] * bool(lacking)
            continue
        folder = Folder(request.service, machine, Place(node_id="", directory=""), "", "TaskFilesUnavailable")
        try:
            found = (await folder.ask(ListWritten(private=private_directory(job, task)))).directories
        except BatchError as error:
            reason = error.values.get("Reason", error.message)
            problems += [f"What task {task.id} wrote in {lacking} is on {hosts[machine]}. {reason}"] * bool(lacking)
            continue
        listed += (
            replace(each, machine=machine, number=numbers.get((machine, each.generation), each.number))
            for each in found
        )
    is_there = any(each.generation == files.generation for each in (*listed, *stored) if each.is_saved)
    if files.tally and files.tally.place and not (is_there or problems):
        problems.append(f"The directory {files.tally.place} is gone, with what task {task.id} left in it.")
    on_machines = {(each.generation, each.rank, each.number) for each in listed}
    return [
        *listed,
        *(each for each in stored if (each.generation, each.rank, each.number) not in on_machines),
    ], problems


def _others(
    job: JobRecord, task: TaskRecord, directories: Sequence[Directory], outputs: set[str]
) -> Iterator[tuple[str, Json]]:
    """By path, what is not among the outputs as it is now. What `retry --fresh` or a lost machine left lies apart."""
    generations = sorted({each.generation for each in directories})
    present = task.private.generation if task.private.machines else max(generations, default=0)
    for generation in generations:
        top = task.id if generation == present else f"{task.id}.old-{generation + 1}"
        originals = _originals(surviving([each for each in directories if each.generation == generation]))
        for path, (origin, entry) in arrange((origin, entry) for (origin, _), (_, entry) in originals.items()).items():
            shown, holder = replace(entry, path=f"{top}/{path}"), originals[origin, entry.path][0]
            if not (entry.is_output and shown.path in outputs):
                home = f"{task_route(private_directory(job, task))}/directories/{quote(holder.machine)}/{generation}"
                route = f"{home}/{holder.rank}/files/{quote(entry.path)}" if holder.machine else ""
                yield shown.path, _show(shown, route)


def _originals(entries: Iterable[tuple[Directory, Entry]]) -> dict[tuple[int, str], tuple[Directory, Entry]]:
    """By the rank that wrote it and its path, one of an entry's copies."""
    ordered = sorted(entries, key=lambda pair: (pair[1].is_output, pair[1].origin is None))
    return {(origin_of(holder.rank, entry), entry.path): (holder, entry) for holder, entry in ordered}


def _show_outputs(request: ApiRequest, stored: dict[str, list[Entry]], *, encloses: bool) -> dict[str, dict[str, Json]]:
    """By task and path."""
    shown = {task_id: {entry.path: _show(entry) for entry in outputs} for task_id, outputs in stored.items()}
    room = _MOST_ENCLOSED_BYTES
    for task_id, outputs in stored.items() if encloses else ():
        for entry in outputs:
            if entry.kind is not Kind.FILE or entry.size > min(room, LARGEST_ENCLOSED):
                continue
            # A file that has changed since it was listed, or cannot be read, is left to its own request.
            with suppress(BatchError, OSError), request.storage.containers.open(OUTPUTS_CONTAINER, entry.blob) as file:
                if len(content := file.read(entry.size + 1)) == entry.size:
                    shown[task_id][entry.path]["content"] = b64encode(content).decode()
                    room -= entry.size
    return shown


def _show(entry: Entry, route: str = "") -> Json:
    shown: Json = {"path": entry.path, "kind": entry.kind, "mode": entry.mode}
    if entry.kind is Kind.FILE:
        return shown | {"size": entry.size, "route": route or blob_route(OUTPUTS_CONTAINER, entry.blob)}
    return shown | ({"target": entry.target} if entry.kind is Kind.LINK else {})

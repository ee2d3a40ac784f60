"""What the tasks of `run` wrote: for clients that fetch it, and for the agents that store it and pass it on."""

from collections.abc import Iterable, Iterator, Sequence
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
from batchyard.model.protocol.directories import Directory, Entry, Kind, arrange, task_route
from batchyard.model.protocol.file_requests import ListWritten, Place
from batchyard.model.records import FileTally, JobRecord, JobState, TaskRecord
from batchyard.model.specs.runs import OUTPUTS_CONTAINER
from batchyard.model.times import UNLIMITED, Instant, format_instant
from batchyard.store.queries import results
from batchyard.store.queries.view import Page, View

_TASKS_IN_PAGE = 100
_MOST_NAMES = 3


async def get_results(request: ApiRequest) -> Response:
    return json_reply(await request.scan(partial(_results, request.segment("job"))))


async def list_outputs(request: ApiRequest) -> Response:
    """An item for each task. With all=true it has the task's other files too, from storage and from machines."""
    query, everything = list_query(request, {}, _TASKS_IN_PAGE), request.flag("all")
    job = request.read(lambda view: view.job(request.segment("job")))
    page = await request.scan(lambda view: view.tasks(job, query))
    tasks = {task.id: task for task, _ in page.items}
    ids = [*tasks, *(await request.scan(partial(_deleted_tasks, request, job)) if page.resume is None else ())]
    stored = await run_in_threadpool(lambda: {each: _outputs(request, job, each) for each in ids})
    items = []
    for task_id, outputs in stored.items():
        entries, problems = {entry.path: _show(entry) for entry in outputs}, list[str]()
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
    return await send_file(request, Folder(request.service, machine, place, url, "TaskFilesUnavailable"))


async def list_inputs(request: ApiRequest) -> Response:
    """The outputs of the tasks that this one depends on. The size of a page counts those tasks."""
    query = list_query(request, {}, _TASKS_IN_PAGE)

    def look(view: View) -> tuple[JobRecord, list[str]]:
        job = view.job(request.segment("job"))
        wanted = view.task(job, request.segment("task"))[1].depends_on
        return job, results.parents(view, job, wanted, query.after, query.limit + 1) if wanted else []

    job, found = await request.scan(look)
    parents = found[: query.limit]
    entries = await run_in_threadpool(lambda: [entry for each in parents for entry in _outputs(request, job, each)])
    page = Page(entries, resume=parents[-1].lower() if len(found) > query.limit else None)
    return page_reply(request, "inputs", page, msgspec.to_builtins, ())


async def list_stored(request: ApiRequest) -> Response:
    return json_reply({"value": await _stored(request, *request.read(partial(_addressed, request)))})


async def commit_stored(request: ApiRequest) -> Response:
    """The body lists every file of a directory, so it has no limit of size."""
    async with received(request) as draft:
        directory = await run_in_threadpool(lambda: _checked(draft.path.read_bytes()))
    job, task = request.read(partial(_addressed, request))
    if job.state is JobState.DELETING or not job.outputs_folder:
        raise BatchError("OperationInvalidForCurrentState", "The job keeps no outputs.")
    await run_in_threadpool(request.storage.outputs.commit, job.outputs_folder, task.id, directory)
    return Response(status_code=204)


def _addressed(request: ApiRequest, view: View) -> tuple[JobRecord, TaskRecord]:
    return addressed_task(request, view)[:2]


def _deleted_tasks(request: ApiRequest, job: JobRecord, view: View) -> list[str]:
    """Their outputs stay as long as the job."""
    if not job.outputs_folder:
        return []
    present = set(results.task_ids(view, job))
    return [each for each in request.storage.outputs.task_ids(job.outputs_folder) if each not in present]


def _checked(body: bytes) -> Directory:
    try:
        directory = msgspec.json.decode(body, type=Directory)
        for entry in directory.entries:
            check_blob_name(entry.path)
    except (msgspec.DecodeError, ValueError) as fault:
        raise BatchError("InvalidRequestBody", str(fault)) from None
    return directory


def _results(job_id: str, view: View) -> Json:
    job = view.job(job_id)
    total, names, tasks, expiry = FileTally(), list[str](), 0, UNLIMITED
    uncollected, uncollected_expiry = 0, UNLIMITED
    for task_id, files, expires in results.tallies(view, job):
        total += files
        if files.is_behind:
            uncollected, uncollected_expiry = uncollected + 1, min(uncollected_expiry, expires or UNLIMITED)
        names += (f"{task_id}/{name}" for name in files.left_names[: _MOST_NAMES - len(names)])
        if files.left:
            tasks += 1
            # What is in storage stays as long as the job.
            expiry = min(expiry, expires if expires and files.place.startswith("/") else UNLIMITED)
    patterns = job.spec.run.outputs if job.spec.run else ()
    unmatched = [text for position, text in enumerate(patterns) if position not in total.matched]
    left = {"files": total.left, "bytes": total.left_bytes, "tasks": tasks, "names": names, "place": total.place}
    return {
        "version": job.outputs_version,
        "outputs": total.outputs,
        "unstoredOutputs": total.unstored,
        "unmatchedPatterns": [] if uncollected else unmatched,
        "left": left | _until(expiry),
        "uncollected": {"tasks": uncollected} | _until(uncollected_expiry),
    }


def _until(expiry: Instant) -> Json:
    return {"expiryTime": format_instant(expiry) if expiry < UNLIMITED else None}


def _outputs(request: ApiRequest, job: JobRecord, task_id: str) -> list[Entry]:
    return request.storage.outputs.entries(job.outputs_folder, task_id) if job.outputs_folder else []


async def _stored(request: ApiRequest, job: JobRecord, task: TaskRecord) -> list[Directory]:
    if not job.outputs_folder:
        return []
    return await run_in_threadpool(request.storage.outputs.directories, job.outputs_folder, task.id)


async def _directories(request: ApiRequest, job: JobRecord, task: TaskRecord) -> tuple[list[Directory], list[str]]:
    """The latest copy of each of a task's directories, and a sentence for each that cannot be had."""
    latest, problems = {(each.generation, each.rank): each for each in await _stored(request, job, task)}, []
    private, known = private_directory(job, task), request.read(View.joined_machines)
    # A machine that was given back sent its files to storage first.
    for machine in (each for each in task.private.machines if each in known):
        folder = Folder(request.service, machine, Place(node_id="", directory=""), "", "TaskFilesUnavailable")
        try:
            found = (await folder.ask(ListWritten(private=private))).directories
        except BatchError as error:
            problems.append(error.values.get("Reason", error.message))
            continue
        for each in found:
            rival = latest.get((each.generation, each.rank))
            # One that was never collected has no number.
            if rival is None or not 0 < each.number < rival.number:
                latest[each.generation, each.rank] = replace(each, machine=machine)
    is_there = any(each.machine and each.generation == task.private.generation for each in latest.values())
    if task.private.tally and task.private.tally.place.startswith("/") and not (is_there or problems):
        problems.append(f"The directory {task.private.tally.place} is gone, with what task {task.id} left in it.")
    return list(latest.values()), problems


def _others(
    job: JobRecord, task: TaskRecord, directories: Sequence[Directory], outputs: set[str]
) -> Iterator[tuple[str, Json]]:
    """By path, what is not among the outputs as it is now. The directories that `retry --fresh` left lie apart."""
    generations = sorted({each.generation for each in directories})
    present = task.private.generation if task.private.machines else max(generations, default=0)
    for generation in generations:
        top = task.id if generation == present else f"{task.id}.old-{generation + 1}"
        by_rank = {each.rank: each for each in directories if each.generation == generation}
        for path, (rank, entry) in arrange(_ranked(by_rank.values())).items():
            shown, machine = replace(entry, path=f"{top}/{path}"), by_rank[rank].machine
            if not (entry.is_output and shown.path in outputs):
                home = f"{task_route(private_directory(job, task))}/directories/{quote(machine)}/{generation}/{rank}"
                yield shown.path, _show(shown, f"{home}/files/{quote(entry.path)}" if machine else "")


def _ranked(directories: Iterable[Directory]) -> Iterator[tuple[int, Entry]]:
    return ((directory.rank, entry) for directory in directories for entry in directory.entries)


def _show(entry: Entry, route: str = "") -> Json:
    shown: Json = {"path": entry.path, "kind": entry.kind, "mode": entry.mode}
    if entry.kind is Kind.FILE:
        return shown | {"size": entry.size, "route": route or blob_route(OUTPUTS_CONTAINER, entry.blob)}
    return shown | ({"target": entry.target} if entry.kind is Kind.LINK else {})

"""The list of jobs, newest first, narrowed by words, state, owner and time."""

import asyncio
from dataclasses import replace

from starlette.responses import Response

from batchyard.api.http.replies import Json, json_reply
from batchyard.api.http.request import ApiRequest
from batchyard.api.render import owners
from batchyard.api.render.status import Survey
from batchyard.model import status
from batchyard.model.records import JobRecord, JobState
from batchyard.model.replies.status import Result, Status
from batchyard.store.queries import job_search
from batchyard.store.queries.job_search import JobSearch
from batchyard.store.queries.view import View
from batchyard.web.views.searches import chosen_result, result_named, words_of
from batchyard.web.views.values import MILLISECOND, milliseconds, number

# A job's result is in no index, so a search by state reads the records of this many at most.
MOST_JUDGED = 20_000

_PAGE = 50
_ENDS = (Result.SUCCEEDED, Result.FAILED, Result.TIMED_OUT, Result.CANCELLED)
_RESULTS = (
    *(Result.RUNNING, Result.WAITING, Result.STUCK, *_ENDS),
    *(Result.UNREACHABLE, Result.DISABLED, Result.STOPPING, Result.DELETING),
)


async def list_jobs(request: ApiRequest) -> Response:
    skip, limit = number(request, "skip"), min(number(request, "limit", _PAGE), _PAGE)
    words, wanted = words_of(request), chosen_result(request, _RESULTS)
    named = {word: result for word in words if (result := result_named(word, _RESULTS))}
    search = _search(request, [word for word in words if word not in named])
    body: Json = {}
    if wanted or named:
        found, is_partial = await _by_result(request, search, wanted, named)
        total, jobs = len(found), found[skip : skip + limit]
        body |= {"judged": MOST_JUDGED} if is_partial else {}
        commands = await request.scan(lambda view: _commands(request, view, jobs))
    else:

        def look(view: View) -> tuple[int, list[JobRecord], dict[int, str]]:
            total, jobs = job_search.page(view, search, skip, limit)
            return total, jobs, _commands(request, view, jobs)

        total, jobs, commands = await request.scan(look)
    # The scheduler has nothing to add to the record of a completed job.
    is_history = all(job.state is JobState.COMPLETED for job in jobs)
    survey = Survey(request.caller) if is_history else await Survey.of(request, jobs)
    body |= {"total": total, "value": [_job(request, job, survey.job(job), commands.get(job.key)) for job in jobs]}
    body |= {"states": list(map(status.named, _RESULTS)), "owners": sorted({name for name, _ in search.users})}
    return json_reply(body)


def _search(request: ApiRequest, words: list[str]) -> JobSearch:
    """`age` is how many milliseconds to look back, so that one address stays good as time passes."""
    users, me, options = request.service.users, request.caller.user, request.options
    names = [(user.label, user.id) for user in users.all()] if users.is_team else []
    owned = None
    if options.get("owner") == "me":
        owned = [me.id] if users.is_team else None
    elif "user" in options:
        owned = [user for name, user in names if name == options["user"]]
    since, until = (number(request, name) * MILLISECOND if name in options else None for name in ("since", "until"))
    if "age" in options:
        since = request.service.wall() - number(request, "age") * MILLISECOND
    reader = None if me.is_admin else me.id
    return JobSearch(reader=reader, words=words, users=names, owners=owned, since=since, until=until)


async def _by_result(
    request: ApiRequest, search: JobSearch, wanted: Result | None, named: dict[str, Result]
) -> tuple[list[JobRecord], bool]:
    """The jobs, and whether older ones were left out. A word that names a result may also be plain text."""
    search = replace(search, is_unfinished=wanted is not None and wanted not in _ENDS)

    def look(view: View) -> tuple[int, list[JobRecord], dict[str, set[int]]]:
        keys = job_search.keys(view, search)
        having = {word: set(job_search.keys(view, replace(search, words=[word]))) for word in named}
        return len(keys), job_search.records(view, keys[:MOST_JUDGED]), having

    total, jobs, having = await request.scan(look)
    # Only these two depend on what the scheduler says of each job.
    survey = await Survey.of(request, jobs if {Result.WAITING, Result.STUCK} & {wanted, *named.values()} else ())

    def fits(job: JobRecord) -> bool:
        result = survey.job(job).result
        return wanted in (None, result) and all(named[word] is result or job.key in having[word] for word in named)

    return await asyncio.to_thread(lambda: list(filter(fits, jobs))), total > MOST_JUDGED


def _commands(request: ApiRequest, view: View, jobs: list[JobRecord]) -> dict[int, str]:
    return job_search.commands(view, [job for job in jobs if request.caller.may(job.owner)])


def _job(request: ApiRequest, job: JobRecord, state: Status, command: str | None) -> Json:
    return {
        "id": job.spec.id,
        "displayName": job.spec.display_name if request.caller.may(job.owner) else None,
        "command": command,
        **owners.label(request, job.owner),
        "poolId": job.pool_id,
        "status": state,
        "created": milliseconds(job.created),
        "ended": milliseconds(job.end_time),
    }

"""A page of a job's tasks, with the values of its sweeps, narrowed and sorted as asked."""

import re

from starlette.responses import Response

from batchyard.api.http.replies import Json, json_reply
from batchyard.api.http.request import ApiRequest
from batchyard.api.render.status import Survey
from batchyard.model import status, sweep_values
from batchyard.model.errors import BatchError
from batchyard.model.records import JobRecord, TaskState
from batchyard.model.replies.status import Result
from batchyard.store.queries import task_search
from batchyard.store.queries.task_search import OPERATORS, ORDERS, RESULTS, Found, TaskSearch, ValueTest, Word
from batchyard.store.queries.view import View
from batchyard.web.views.searches import chosen_result, result_named, words_of
from batchyard.web.views.values import milliseconds, number

# A search or a sort reads each of these once.
MOST_SCANNED = 1_000_000
MOST_COLUMNS = 100

_PAGE = 50
_LONGEST_TEXT = 300
_OF_VALUE = "sweep."
_TEST = re.compile(f"(.+?)({'|'.join(OPERATORS)})(.*)", re.DOTALL)
_ACTIVE = (Result.WAITING, Result.STUCK, Result.NOT_RUN)


async def get_tasks(request: ApiRequest) -> Response:
    job_id, skip = request.segment("job"), number(request, "skip")
    survey = await Survey.of(request, [request.read(lambda view: view.job(job_id))])

    def look(view: View) -> Json:
        # Read again, so that the tally and the rows are of one moment.
        job = view.job(job_id)
        shares = survey.job(job).tasks or ()
        counts = {share.result: share.count for share in shares}
        variables = _variables(job)
        search = _search(request, job, variables, next((each for each in _ACTIVE if each in counts), Result.WAITING))
        total, found = task_search.page(view, search, skip, _PAGE, _known_total(search, counts))
        return {
            "total": total,
            "shares": shares,
            "chosen": search.result and status.named(search.result),
            "names": list(variables),
            "value": [_task(each, variables) | {"status": survey.task(job, each.task)} for each in found],
        }

    return json_reply(await request.scan(look))


def _variables(job: JobRecord) -> dict[str, str]:
    metadata = [{"name": item.name, "value": item.value} for item in job.spec.metadata]
    return dict(list(sweep_values.variables_of({"metadata": metadata}).items())[:MOST_COLUMNS])


def _search(request: ApiRequest, job: JobRecord, variables: dict[str, str], active_result: Result) -> TaskSearch:
    words, tests = [], []
    for word in words_of(request):
        if (test := _TEST.fullmatch(word)) and test[1] in variables:
            tests.append(ValueTest(variables[test[1]], test[2], test[3]))
        else:
            words.append(Word(word, result_named(word, RESULTS)))
    sort = request.options.get("sort", "id")
    orders = {name: name for name in ORDERS} | {_OF_VALUE + name: variable for name, variable in variables.items()}
    if (order := orders.get(sort.removeprefix("-"))) is None:
        raise request.bad_option("sort", f"expected one of {', '.join(ORDERS)}, or {_OF_VALUE} and a sweep's name")
    return TaskSearch(
        job=job,
        now=request.service.wall(),
        active_result=active_result,
        result=chosen_result(request, RESULTS),
        words=words,
        tests=tests,
        variables=list(variables.values()),
        order=order,
        is_descending=sort.startswith("-"),
    )


def _known_total(search: TaskSearch, counts: dict[Result, int]) -> int | None:
    """Refuses a search that would read too many tasks."""
    is_narrowed = bool(search.words or search.tests)
    among = sum(counts.values()) if search.result is None else counts.get(search.result, 0)
    if among > MOST_SCANNED and (is_narrowed or search.order != "id"):
        problem = f"At most {MOST_SCANNED:,} tasks can be searched or sorted, and these are {among:,}. Choose a state."
        raise BatchError("InvalidQueryParameterValue", problem)
    # A task that is preparing is counted as running.
    return None if is_narrowed or search.result is Result.PREPARING else among


def _task(found: Found, variables: dict[str, str]) -> Json:
    task, spec, last_try = found
    settings = {setting.name: setting.value or "" for setting in spec.environment_settings}
    values = {name: settings[variable] for name, variable in variables.items() if variable in settings}
    # A sweep ends each display name with the values, which have columns of their own.
    name = (spec.display_name or "").removesuffix(sweep_values.label(values)).strip()
    roles = spec.gang.roles if spec.gang else ()
    command = spec.command_line or next((role.command_line for role in roles if role.command_line), "")
    has_run = task.state in (TaskState.RUNNING, TaskState.COMPLETED)
    return {
        "id": task.id,
        "displayName": name[:_LONGEST_TEXT],
        "isGang": spec.gang is not None,
        "command": command[:_LONGEST_TEXT],
        "values": [values[name][:_LONGEST_TEXT] if name in values else None for name in variables],
        "nodeId": None if task.state is TaskState.ACTIVE else task.node_id,
        "started": milliseconds(task.start_time) if has_run else None,
        "ended": milliseconds(task.end_time),
        "exitCode": task.exit_code,
        "tries": task.tries,
        "peakMemory": last_try and last_try.usage and (last_try.usage.peak_memory or None),
    }

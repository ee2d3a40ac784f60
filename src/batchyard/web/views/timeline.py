"""A job's timeline: a lane for each node, with every try or, when there are too many, their sum."""

import math

from starlette.responses import Response

from batchyard.api.http.replies import Json, json_reply
from batchyard.api.http.request import ApiRequest
from batchyard.model import status
from batchyard.model.records import Execution, JobNodeRecord
from batchyard.store.queries import timeline
from batchyard.store.queries.timeline import Run, Scope
from batchyard.store.queries.view import View
from batchyard.web.views.values import MILLISECOND, milliseconds, number

_LANES_AT_ONCE = 32
_MOST_RUNS = 1000
_STEPS = 240
_NEVER = 10**14


async def get_timeline(request: ApiRequest) -> Response:
    """`from` and `to` narrow it to a time, and `skip` passes over lanes."""
    first, last = number(request, "from") * MILLISECOND, number(request, "to", _NEVER) * MILLISECOND
    if last < first:
        raise request.bad_option("to", "expected a time after `from`")
    now = request.service.now()

    def look(view: View) -> Json:
        job = view.job(request.segment("job"))
        total, job_nodes = timeline.job_nodes(view, job, number(request, "skip"), _LANES_AT_ONCE)
        scope = Scope(job, [job_node.node_id for job_node in job_nodes], first, last, now)
        lanes = {job_node.node_id: _lane(job_node) for job_node in job_nodes}
        runs = timeline.runs(view, scope, _MOST_RUNS + 1)
        filling = _add_runs(lanes, view, runs) if len(runs) <= _MOST_RUNS else _add_loads(lanes, view, scope)
        paging = {"total": total, "size": _LANES_AT_ONCE}
        return {"now": milliseconds(scope.now), "lanes": list(lanes.values()), **paging, **filling}

    return json_reply(await request.scan(look))


def _lane(job_node: JobNodeRecord) -> Json:
    phases = (("preparation", job_node.preparation), ("release", job_node.release))
    return {"nodeId": job_node.node_id, "phases": [_phase(name, run) for name, run in phases if run], "runs": []}


def _phase(name: str, run: Execution) -> Json:
    times = {"start": milliseconds(run.start_time), "end": milliseconds(run.end_time)}
    return {"phase": name, "status": status.of_execution(run), **times}


def _add_runs(lanes: dict[str, Json], view: View, runs: list[Run]) -> Json:
    ids = timeline.task_ids(view, runs)
    for run in sorted(runs, key=lambda run: run.start):
        times = {"start": milliseconds(run.start), "end": milliseconds(run.end)}
        facts: Json = {"taskId": ids[run.task], "try": run.number, "rank": run.rank, "slots": math.ceil(run.slots)}
        facts |= {"status": status.of_try(run.result), "isCulprit": run.is_culprit}
        lanes[run.node]["runs"].append(facts | times)
    return {"runs": len(runs)}


def _add_loads(lanes: dict[str, Json], view: View, scope: Scope) -> Json:
    loads = timeline.loads(view, scope, _STEPS)
    for node, load in loads.by_node.items():
        lanes[node] |= {"busy": [round(slots, 3) for slots in load.busy], "failures": load.failures}
    summed = {"start": milliseconds(loads.first), "end": milliseconds(loads.first + loads.step * _STEPS)}
    return {"runs": loads.runs, "summed": summed}

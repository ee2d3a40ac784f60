"""All that a session reaches: some reads, cancel and retry. It can create nothing."""

from batchyard.api import routes
from batchyard.web import outputs, overview, timeline

PREFIX = "/ui/api/"

_JOB = "jobs/{job}"
_TASK = _JOB + "/tasks/{task}"
_BORROWED = {
    "GET": (
        *("events", "machines", "pools/{pool}/nodes/{node}"),
        *(_JOB + rest for rest in ("", "/taskcounts", "/why", "/tasks", "/jobpreparationandreleasetaskstatus")),
        *(_TASK + rest for rest in ("", "/why", "/members", "/barriers")),
    ),
    "POST": (_JOB + "/terminate", _JOB + "/retry", _TASK + "/terminate"),
}
_OWN = {
    "jobs": overview.list_jobs,
    "pools": overview.list_pools,
    "pools/{pool}": overview.get_pool,
    "pools/{pool}/nodes/{node}/output": outputs.get_output,
    _JOB + "/timeline": timeline.get_timeline,
}

ROUTES: routes.Routes = {
    PREFIX + path: {method: (routes.BATCH.get(f"/{path}") or routes.OWN[f"/batchyard/v1/{path}"])[method]}
    for method, paths in _BORROWED.items()
    for path in paths
} | {PREFIX + path: {"GET": handler} for path, handler in _OWN.items()}

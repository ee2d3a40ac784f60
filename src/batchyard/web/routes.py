"""All that a session reaches: some reads, cancel and retry. It can create nothing."""

from batchyard.api import routes
from batchyard.api.http.request import Routes
from batchyard.api.http.rules import Rule
from batchyard.web.views import (
    actions,
    files,
    history,
    job_list,
    machines,
    outputs,
    pools,
    queue,
    session,
    task_table,
    timeline,
)

PREFIX = "/ui/api/"

_JOB = "jobs/{job}"
_TASK = _JOB + "/tasks/{task}"
_BORROWED = {
    "GET": (
        *("events", "pools/{pool}/nodes/{node}"),
        *(_JOB + rest for rest in ("", "/taskcounts", "/why", "/jobpreparationandreleasetaskstatus")),
        *(_TASK + rest for rest in ("", "/why", "/tries", "/members", "/barriers")),
        *(_JOB + "/silent-gangs", _TASK + "/stacks"),
    ),
    "POST": (_JOB + "/terminate", _JOB + "/retry", _TASK + "/terminate"),
}
_OWN = {
    "session": (Rule.ANY_USER, session.get_session),
    "download": (Rule.ANY_USER, session.sign_download),
    "jobs": (Rule.PER_ITEM, job_list.list_jobs),
    "machines": (Rule.ANY_USER, machines.list_machines),
    "usage": (Rule.ANY_USER, machines.list_usage),
    "queue": (Rule.PER_ITEM, queue.list_queue),
    "pools": (Rule.PER_ITEM, pools.list_pools),
    "pools/{pool}": (Rule.PER_ITEM, pools.get_pool),
    "pools/{pool}/nodes/{node}/output": (Rule.PER_ITEM, outputs.get_output),
    "pools/{pool}/nodes/{node}/output/matches": (Rule.PER_ITEM, outputs.get_matches),
    "pools/{pool}/nodes/{node}/output/download": (Rule.PER_ITEM, outputs.download),
    _JOB + "/task-table": (Rule.JOB_OWNER, task_table.get_tasks),
    _TASK + "/history": (Rule.JOB_OWNER, history.get_history),
    _TASK + "/files": (Rule.JOB_OWNER, files.list_files),
    _TASK + "/files/{path:path}": (Rule.JOB_OWNER, files.get_file),
    _TASK + "/outputs": (Rule.JOB_OWNER, files.list_outputs),
    _TASK + "/outputs/{path:path}": (Rule.JOB_OWNER, files.get_output),
    _JOB + "/actions": (Rule.JOB_OWNER, actions.get_job_actions),
    _TASK + "/actions": (Rule.JOB_OWNER, actions.get_task_actions),
    _JOB + "/timeline": (Rule.JOB_OWNER, timeline.get_timeline),
}

ROUTES: Routes = {
    PREFIX + path: {method: (routes.BATCH.get(f"/{path}") or routes.OWN[f"/batchyard/v1/{path}"])[method]}
    for method, paths in _BORROWED.items()
    for path in paths
} | {PREFIX + path: {"GET": endpoint} for path, endpoint in _OWN.items()}

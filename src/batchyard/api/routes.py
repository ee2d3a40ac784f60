"""Every address that the server answers, and its handler for each method."""

from collections.abc import Mapping
from typing import TypeAlias

from batchyard.api.batch import (
    applications,
    autoscale,
    certificates,
    files,
    images,
    jobs,
    logins,
    nodes,
    pools,
    schedules,
    tasks,
    usage,
)
from batchyard.api.http.request import Handler
from batchyard.api.native import (
    account,
    events,
    identity,
    machines,
    members,
    results,
    stacks,
    storage,
    submitters,
    terminals,
)
from batchyard.api.native import jobs as native_jobs
from batchyard.api.native import usage as native_usage
from batchyard.api.native.logs import routes as logs
from batchyard.model.identity import TOKEN_ROUTE

Routes: TypeAlias = Mapping[str, Mapping[str, Handler]]

_POOL = "/pools/{pool}"
_NODE = _POOL + "/nodes/{node}"
_JOB = "/jobs/{job}"
_TASK = _JOB + "/tasks/{task}"
_PRIVATE = "/directories/{machine}/{generation}/{rank}"
_SCHEDULE = "/jobschedules/{schedule}"
_CERTIFICATE = "/certificates{key}"
_FILE = {"GET": files.get_file, "HEAD": files.get_file, "DELETE": files.delete_file}


# Addresses are tried in order, so the busiest come first.
BATCH: Routes = {
    _JOB + "/tasks": {"GET": tasks.list_tasks, "POST": tasks.add_task},
    _TASK: {"GET": tasks.get_task, "PUT": tasks.replace_task, "DELETE": tasks.delete_task},
    _JOB + "/addtaskcollection": {"POST": tasks.add_tasks},
    _JOB + "/taskcounts": {"GET": jobs.count_tasks},
    _TASK + "/files": {"GET": files.list_files},
    _TASK + "/files/{path:path}": _FILE,
    _TASK + "/terminate": {"POST": tasks.terminate_task},
    _TASK + "/reactivate": {"POST": tasks.reactivate_task},
    _TASK + "/subtasksinfo": {"GET": members.list_subtasks},
    "/jobs": {"GET": jobs.list_jobs, "POST": jobs.add_job},
    _JOB: {"GET": jobs.get_job, "PATCH": jobs.patch_job, "PUT": jobs.replace_job, "DELETE": jobs.delete_job},
    _JOB + "/disable": {"POST": jobs.disable_job},
    _JOB + "/enable": {"POST": jobs.enable_job},
    _JOB + "/terminate": {"POST": jobs.terminate_job},
    _JOB + "/jobpreparationandreleasetaskstatus": {"GET": jobs.list_preparation_and_release},
    "/pools": {"GET": pools.list_pools, "POST": pools.add_pool},
    _POOL: {"GET": pools.get_pool, "HEAD": pools.get_pool, "PATCH": pools.patch_pool, "DELETE": pools.delete_pool},
    _POOL + "/updateproperties": {"POST": pools.replace_properties},
    _POOL + "/resize": {"POST": pools.resize_pool},
    _POOL + "/stopresize": {"POST": pools.stop_resize},
    _POOL + "/removenodes": {"POST": pools.remove_nodes},
    "/nodecounts": {"GET": pools.count_nodes},
    _POOL + "/nodes": {"GET": nodes.list_nodes},
    _NODE: {"GET": nodes.get_node},
    _NODE + "/reboot": {"POST": nodes.reboot_node},
    _NODE + "/reimage": {"POST": nodes.reimage_node},
    _NODE + "/disablescheduling": {"POST": nodes.disable_scheduling},
    _NODE + "/enablescheduling": {"POST": nodes.enable_scheduling},
    _NODE + "/files": {"GET": files.list_files},
    _NODE + "/files/{path:path}": _FILE,
    _NODE + "/deallocate": {"POST": nodes.deallocate_node},
    _NODE + "/start": {"POST": nodes.start_node},
    _NODE + "/uploadbatchservicelogs": {"POST": nodes.upload_logs},
    _NODE + "/extensions": {"GET": nodes.list_extensions},
    _NODE + "/extensions/{extension}": {"GET": nodes.get_extension},
    _NODE + "/users": {"POST": logins.add_user},
    _NODE + "/users/{user}": {"PUT": logins.replace_user, "DELETE": logins.delete_user},
    _NODE + "/remoteloginsettings": {"GET": logins.get_login_settings},
    _NODE + "/rdp": {"GET": logins.get_desktop_file},
    _POOL + "/enableautoscale": {"POST": autoscale.enable},
    _POOL + "/disableautoscale": {"POST": autoscale.disable},
    _POOL + "/evaluateautoscale": {"POST": autoscale.evaluate},
    "/jobschedules": {"GET": schedules.list_schedules, "POST": schedules.add_schedule},
    _SCHEDULE: {
        "GET": schedules.get_schedule,
        "HEAD": schedules.get_schedule,
        "PATCH": schedules.patch_schedule,
        "PUT": schedules.replace_schedule,
        "DELETE": schedules.delete_schedule,
    },
    _SCHEDULE + "/disable": {"POST": schedules.disable_schedule},
    _SCHEDULE + "/enable": {"POST": schedules.enable_schedule},
    _SCHEDULE + "/terminate": {"POST": schedules.terminate_schedule},
    _SCHEDULE + "/jobs": {"GET": schedules.list_jobs},
    "/applications": {"GET": applications.list_applications},
    "/applications/{application}": {"GET": applications.get_application},
    "/certificates": {"GET": certificates.list_certificates, "POST": certificates.add_certificate},
    _CERTIFICATE: {"GET": certificates.get_certificate, "DELETE": certificates.delete_certificate},
    _CERTIFICATE + "/canceldelete": {"POST": certificates.cancel_deletion},
    "/supportedimages": {"GET": images.list_images},
    "/poolusagemetrics": {"GET": usage.list_metrics},
    "/lifetimejobstats": {"GET": usage.get_job_statistics},
    "/lifetimepoolstats": {"GET": usage.get_pool_statistics},
}

OWN: Routes = {
    "/batchyard/v1/account": {"GET": account.get_account},
    TOKEN_ROUTE: {"GET": identity.get_token},
    "/batchyard/v1/submitter": {"POST": submitters.check_submitter},
    "/batchyard/v1/machines": {"GET": machines.list_machines},
    "/batchyard/v1/machines/{machine}": {"DELETE": machines.remove_machine},
    "/batchyard/v1/machines/{machine}/drain": {"PUT": machines.drain_machine, "DELETE": machines.undrain_machine},
    "/batchyard/v1/pools/{pool}/nodes/{node}/drain": {"POST": machines.drain_node},
    "/batchyard/v1/usage": {"GET": native_usage.list_usage},
    "/batchyard/v1/default-pool": {"GET": account.get_default_pool},
    "/batchyard/v1/resume": {"POST": account.resume},
    "/batchyard/v1/events": {"GET": events.follow_events},
    "/batchyard/v1" + _JOB + "/progress": {"GET": events.follow_progress},
    "/batchyard/v1" + _JOB + "/logs": {"GET": logs.read_logs},
    "/batchyard/v1" + _JOB + "/logs/stream": {"GET": logs.stream_logs},
    "/batchyard/v1" + _JOB + "/logs/excerpt": {"GET": logs.get_excerpt},
    "/batchyard/v1" + _JOB + "/retry": {"POST": native_jobs.retry_job},
    "/batchyard/v1" + _JOB + "/kill": {"POST": native_jobs.kill_job},
    "/batchyard/v1" + _JOB + "/usage": {"GET": native_usage.list_job_usage},
    "/batchyard/v1" + _JOB + "/results": {"GET": results.get_results},
    "/batchyard/v1" + _JOB + "/outputs": {"GET": results.list_outputs},
    "/batchyard/v1" + _TASK + "/inputs": {"GET": results.list_inputs},
    "/batchyard/v1" + _TASK + "/stored": {"GET": results.list_stored, "PUT": results.commit_stored},
    "/batchyard/v1" + _TASK + _PRIVATE + "/files/{path:path}": {"GET": results.get_private_file},
    "/batchyard/v1" + _JOB + "/outputs/fetched": {"POST": native_jobs.note_fetched},
    "/batchyard/v1" + _TASK + "/tries": {"GET": native_jobs.list_tries},
    "/batchyard/v1" + _JOB + "/why": {"GET": native_jobs.explain_job},
    "/batchyard/v1" + _TASK + "/why": {"GET": native_jobs.explain_task},
    "/batchyard/v1" + _TASK + "/members": {"GET": members.list_members},
    "/batchyard/v1" + _TASK + "/stacks": {"GET": stacks.get_stacks},
    "/batchyard/v1" + _JOB + "/silent-gangs": {"GET": stacks.list_silent_gangs},
    "/batchyard/v1" + _TASK + "/barriers": {"GET": members.list_barriers},
    "/batchyard/v1" + _TASK + "/cluster": {"GET": members.get_cluster},
    "/batchyard/v1" + _TASK + "/terminals": {"POST": terminals.open_terminal},
    "/batchyard/v1/machines/{machine}/terminals/{terminal}": {
        "GET": terminals.read_terminal,
        "POST": terminals.write_terminal,
        "DELETE": terminals.close_terminal,
    },
    "/batchyard/v1" + _POOL + "/reservation": {"GET": account.get_reservation},
    **storage.ROUTES,
}

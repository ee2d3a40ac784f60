"""Every address that the server answers, and for each method who may call it and its handler."""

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
from batchyard.api.http.request import Routes
from batchyard.api.http.rules import Rule
from batchyard.api.native import (
    account,
    events,
    identity,
    ledger,
    machines,
    members,
    queue,
    results,
    stacks,
    storage,
    submitters,
    terminals,
    users,
)
from batchyard.api.native import jobs as native_jobs
from batchyard.api.native import usage as native_usage
from batchyard.api.native.logs import routes as logs
from batchyard.model.identity import TOKEN_ROUTE

_POOL = "/pools/{pool}"
_NODE = _POOL + "/nodes/{node}"
_JOB = "/jobs/{job}"
_TASK = _JOB + "/tasks/{task}"
_PRIVATE = "/directories/{machine}/{generation}/{rank}"
_SCHEDULE = "/jobschedules/{schedule}"
_CERTIFICATE = "/certificates{key}"


# Addresses are tried in order, so the busiest come first.
BATCH: Routes = {
    _JOB + "/tasks": {"GET": (Rule.JOB_OWNER, tasks.list_tasks), "POST": (Rule.JOB_OWNER, tasks.add_task)},
    _TASK: {
        "GET": (Rule.JOB_OWNER, tasks.get_task),
        "PUT": (Rule.JOB_OWNER, tasks.replace_task),
        "DELETE": (Rule.JOB_OWNER, tasks.delete_task),
    },
    _JOB + "/addtaskcollection": {"POST": (Rule.JOB_OWNER, tasks.add_tasks)},
    _JOB + "/taskcounts": {"GET": (Rule.ANY_USER, jobs.count_tasks)},
    _TASK + "/files": {"GET": (Rule.JOB_OWNER, files.list_files)},
    _TASK + "/files/{path:path}": {
        "GET": (Rule.JOB_OWNER, files.get_file),
        "HEAD": (Rule.JOB_OWNER, files.get_file),
        "DELETE": (Rule.JOB_OWNER, files.delete_file),
    },
    _TASK + "/terminate": {"POST": (Rule.JOB_OWNER, tasks.terminate_task)},
    _TASK + "/reactivate": {"POST": (Rule.JOB_OWNER, tasks.reactivate_task)},
    _TASK + "/subtasksinfo": {"GET": (Rule.JOB_OWNER, members.list_subtasks)},
    "/jobs": {"GET": (Rule.PER_ITEM, jobs.list_jobs), "POST": (Rule.ANY_USER, jobs.add_job)},
    _JOB: {
        "GET": (Rule.PER_ITEM, jobs.get_job),
        "PATCH": (Rule.JOB_OWNER, jobs.patch_job),
        "PUT": (Rule.JOB_OWNER, jobs.replace_job),
        "DELETE": (Rule.JOB_OWNER, jobs.delete_job),
    },
    _JOB + "/disable": {"POST": (Rule.JOB_OWNER, jobs.disable_job)},
    _JOB + "/enable": {"POST": (Rule.JOB_OWNER, jobs.enable_job)},
    _JOB + "/terminate": {"POST": (Rule.JOB_OWNER, jobs.terminate_job)},
    _JOB + "/jobpreparationandreleasetaskstatus": {"GET": (Rule.JOB_OWNER, jobs.list_preparation_and_release)},
    "/pools": {"GET": (Rule.PER_ITEM, pools.list_pools), "POST": (Rule.ANY_USER, pools.add_pool)},
    _POOL: {
        "GET": (Rule.PER_ITEM, pools.get_pool),
        "HEAD": (Rule.PER_ITEM, pools.get_pool),
        "PATCH": (Rule.POOL_OWNER, pools.patch_pool),
        "DELETE": (Rule.POOL_OWNER, pools.delete_pool),
    },
    _POOL + "/updateproperties": {"POST": (Rule.POOL_OWNER, pools.replace_properties)},
    _POOL + "/resize": {"POST": (Rule.POOL_OWNER, pools.resize_pool)},
    _POOL + "/stopresize": {"POST": (Rule.POOL_OWNER, pools.stop_resize)},
    _POOL + "/removenodes": {"POST": (Rule.POOL_OWNER, pools.remove_nodes)},
    "/nodecounts": {"GET": (Rule.ANY_USER, pools.count_nodes)},
    _POOL + "/nodes": {"GET": (Rule.PER_ITEM, nodes.list_nodes)},
    _NODE: {"GET": (Rule.PER_ITEM, nodes.get_node)},
    _NODE + "/reboot": {"POST": (Rule.POOL_OWNER, nodes.reboot_node)},
    _NODE + "/reimage": {"POST": (Rule.POOL_OWNER, nodes.reimage_node)},
    _NODE + "/disablescheduling": {"POST": (Rule.POOL_OWNER, nodes.disable_scheduling)},
    _NODE + "/enablescheduling": {"POST": (Rule.POOL_OWNER, nodes.enable_scheduling)},
    _NODE + "/files": {"GET": (Rule.POOL_OWNER, files.list_files)},
    _NODE + "/files/{path:path}": {
        "GET": (Rule.PER_ITEM, files.get_node_file),
        "HEAD": (Rule.PER_ITEM, files.get_node_file),
        "DELETE": (Rule.POOL_OWNER, files.delete_file),
    },
    _NODE + "/deallocate": {"POST": (Rule.POOL_OWNER, nodes.deallocate_node)},
    _NODE + "/start": {"POST": (Rule.POOL_OWNER, nodes.start_node)},
    _NODE + "/uploadbatchservicelogs": {"POST": (Rule.ADMIN, nodes.upload_logs)},
    _NODE + "/extensions": {"GET": (Rule.POOL_OWNER, nodes.list_extensions)},
    _NODE + "/extensions/{extension}": {"GET": (Rule.POOL_OWNER, nodes.get_extension)},
    _NODE + "/users": {"POST": (Rule.POOL_OWNER, logins.add_user)},
    _NODE + "/users/{user}": {
        "PUT": (Rule.POOL_OWNER, logins.replace_user),
        "DELETE": (Rule.POOL_OWNER, logins.delete_user),
    },
    _NODE + "/remoteloginsettings": {"GET": (Rule.POOL_OWNER, logins.get_login_settings)},
    _NODE + "/rdp": {"GET": (Rule.POOL_OWNER, logins.get_desktop_file)},
    _POOL + "/enableautoscale": {"POST": (Rule.POOL_OWNER, autoscale.enable)},
    _POOL + "/disableautoscale": {"POST": (Rule.POOL_OWNER, autoscale.disable)},
    _POOL + "/evaluateautoscale": {"POST": (Rule.POOL_OWNER, autoscale.evaluate)},
    "/jobschedules": {
        "GET": (Rule.PER_ITEM, schedules.list_schedules),
        "POST": (Rule.ANY_USER, schedules.add_schedule),
    },
    _SCHEDULE: {
        "GET": (Rule.PER_ITEM, schedules.get_schedule),
        "HEAD": (Rule.PER_ITEM, schedules.get_schedule),
        "PATCH": (Rule.SCHEDULE_OWNER, schedules.patch_schedule),
        "PUT": (Rule.SCHEDULE_OWNER, schedules.replace_schedule),
        "DELETE": (Rule.SCHEDULE_OWNER, schedules.delete_schedule),
    },
    _SCHEDULE + "/disable": {"POST": (Rule.SCHEDULE_OWNER, schedules.disable_schedule)},
    _SCHEDULE + "/enable": {"POST": (Rule.SCHEDULE_OWNER, schedules.enable_schedule)},
    _SCHEDULE + "/terminate": {"POST": (Rule.SCHEDULE_OWNER, schedules.terminate_schedule)},
    _SCHEDULE + "/jobs": {"GET": (Rule.PER_ITEM, schedules.list_jobs)},
    "/applications": {"GET": (Rule.PER_ITEM, applications.list_applications)},
    "/applications/{application}": {"GET": (Rule.PER_ITEM, applications.get_application)},
    "/certificates": {
        "GET": (Rule.PER_ITEM, certificates.list_certificates),
        "POST": (Rule.ANY_USER, certificates.add_certificate),
    },
    _CERTIFICATE: {
        "GET": (Rule.PER_ITEM, certificates.get_certificate),
        "DELETE": (Rule.PER_ITEM, certificates.delete_certificate),
    },
    _CERTIFICATE + "/canceldelete": {"POST": (Rule.PER_ITEM, certificates.cancel_deletion)},
    "/supportedimages": {"GET": (Rule.ANY_USER, images.list_images)},
    "/poolusagemetrics": {"GET": (Rule.ANY_USER, usage.list_metrics)},
    "/lifetimejobstats": {"GET": (Rule.PER_ITEM, usage.get_job_statistics)},
    "/lifetimepoolstats": {"GET": (Rule.PER_ITEM, usage.get_pool_statistics)},
}

OWN: Routes = {
    "/batchyard/v1/address": {"GET": (Rule.ANY_USER, account.get_address)},
    "/batchyard/v1/account": {"GET": (Rule.ANY_USER, account.get_account)},
    "/batchyard/v1/caller": {"GET": (Rule.ANY_USER, users.get_caller)},
    "/batchyard/v1/users": {"GET": (Rule.ANY_USER, users.list_users), "POST": (Rule.ADMIN, users.add_user)},
    "/batchyard/v1/users/{user}": {
        "GET": (Rule.ANY_USER, users.get_user),
        "PATCH": (Rule.ADMIN, users.patch_user),
        "DELETE": (Rule.ADMIN, users.remove_user),
    },
    "/batchyard/v1/users/{user}/rotate": {"POST": (Rule.PER_ITEM, users.rotate_key)},
    TOKEN_ROUTE: {"GET": (Rule.ANY_USER, identity.get_token)},
    "/batchyard/v1/submitter": {"POST": (Rule.ANY_USER, submitters.check_submitter)},
    "/batchyard/v1/submissions": {"POST": (Rule.ANY_USER, queue.submit)},
    "/batchyard/v1/queue": {"GET": (Rule.PER_ITEM, queue.list_queue)},
    "/batchyard/v1/machines": {"GET": (Rule.PER_ITEM, machines.list_machines)},
    "/batchyard/v1/machines/{machine}": {"DELETE": (Rule.ADMIN, machines.remove_machine)},
    "/batchyard/v1/machines/{machine}/drain": {
        "PUT": (Rule.ADMIN, machines.drain_machine),
        "DELETE": (Rule.ADMIN, machines.undrain_machine),
    },
    "/batchyard/v1/pools/{pool}/nodes/{node}/drain": {"POST": (Rule.POOL_OWNER, machines.drain_node)},
    "/batchyard/v1/usage": {"GET": (Rule.ANY_USER, native_usage.list_usage)},
    "/batchyard/v1/usage/history": {"GET": (Rule.ANY_USER, ledger.list_history)},
    "/batchyard/v1/default-pool": {"GET": (Rule.ANY_USER, account.get_default_pool)},
    "/batchyard/v1/resume": {"POST": (Rule.PER_ITEM, account.resume)},
    "/batchyard/v1/events": {"GET": (Rule.PER_ITEM, events.follow_events)},
    "/batchyard/v1" + _JOB + "/progress": {"GET": (Rule.JOB_OWNER, events.follow_progress)},
    "/batchyard/v1" + _JOB + "/logs": {"GET": (Rule.JOB_OWNER, logs.read_logs)},
    "/batchyard/v1" + _JOB + "/logs/stream": {"GET": (Rule.JOB_OWNER, logs.stream_logs)},
    "/batchyard/v1" + _JOB + "/logs/excerpt": {"GET": (Rule.JOB_OWNER, logs.get_excerpt)},
    "/batchyard/v1" + _JOB + "/retry": {"POST": (Rule.JOB_OWNER, native_jobs.retry_job)},
    "/batchyard/v1" + _JOB + "/kill": {"POST": (Rule.JOB_OWNER, native_jobs.kill_job)},
    "/batchyard/v1" + _JOB + "/usage": {"GET": (Rule.JOB_OWNER, native_usage.list_job_usage)},
    "/batchyard/v1" + _JOB + "/results": {"GET": (Rule.JOB_OWNER, results.get_results)},
    "/batchyard/v1" + _JOB + "/outputs": {"GET": (Rule.JOB_OWNER, results.list_outputs)},
    "/batchyard/v1" + _TASK + "/inputs": {"GET": (Rule.JOB_OWNER, results.list_inputs)},
    "/batchyard/v1" + _TASK + "/stored": {
        "GET": (Rule.JOB_OWNER, results.list_stored),
        "PUT": (Rule.JOB_OWNER, results.commit_stored),
    },
    "/batchyard/v1" + _TASK + _PRIVATE + "/files/{path:path}": {"GET": (Rule.JOB_OWNER, results.get_private_file)},
    "/batchyard/v1" + _JOB + "/outputs/fetched": {"POST": (Rule.JOB_OWNER, native_jobs.note_fetched)},
    "/batchyard/v1" + _TASK + "/kill": {"POST": (Rule.JOB_OWNER, native_jobs.kill_task)},
    "/batchyard/v1" + _TASK + "/requeue": {"POST": (Rule.JOB_OWNER, native_jobs.requeue_task)},
    "/batchyard/v1" + _TASK + "/tries": {"GET": (Rule.JOB_OWNER, native_jobs.list_tries)},
    "/batchyard/v1" + _JOB + "/why": {"GET": (Rule.JOB_OWNER, native_jobs.explain_job)},
    "/batchyard/v1" + _TASK + "/why": {"GET": (Rule.JOB_OWNER, native_jobs.explain_task)},
    "/batchyard/v1" + _TASK + "/members": {"GET": (Rule.JOB_OWNER, members.list_members)},
    "/batchyard/v1" + _TASK + "/stacks": {"GET": (Rule.JOB_OWNER, stacks.get_stacks)},
    "/batchyard/v1" + _JOB + "/silent-gangs": {"GET": (Rule.JOB_OWNER, stacks.list_silent_gangs)},
    "/batchyard/v1" + _TASK + "/barriers": {"GET": (Rule.JOB_OWNER, members.list_barriers)},
    "/batchyard/v1" + _TASK + "/cluster": {"GET": (Rule.JOB_OWNER, members.get_cluster)},
    "/batchyard/v1" + _TASK + "/terminals": {"POST": (Rule.JOB_OWNER, terminals.open_terminal)},
    "/batchyard/v1/machines/{machine}/terminals/{terminal}": {
        "GET": (Rule.PER_ITEM, terminals.read_terminal),
        "POST": (Rule.PER_ITEM, terminals.write_terminal),
        "DELETE": (Rule.PER_ITEM, terminals.close_terminal),
    },
    "/batchyard/v1" + _POOL + "/reservation": {"GET": (Rule.ANY_USER, account.get_reservation)},
    **storage.ROUTES,
}

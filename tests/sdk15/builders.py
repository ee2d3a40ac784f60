"""Short ways to set a scene through the real SDK, and to hold and watch real processes."""

import fcntl
import shlex
from contextlib import contextmanager

import pytest
from azure.batch import models
from azure.core.exceptions import HttpResponseError, ResourceNotFoundError
from azure.core.rest import HttpRequest

from tests.support.waiting import wait_for

# The SDK's pollers otherwise look every five seconds.
QUICKLY = {"polling_interval": 0.02}


def shell(script):
    return f"/bin/sh -c {shlex.quote(script)}"


def task(task_id, script="true", **settings):
    return models.BatchTaskCreateOptions(id=task_id, command_line=shell(script), **settings)


def role(name, count=1, script=None, **settings):
    return {"name": name, "numTasks": count, **({"commandLine": shell(script)} if script else {}), **settings}


def gang(task_id, script="true", roles=2, options=None, **settings):
    """A number for `roles` is so many workers. The SDK has no model for a gang, and passes the field through."""
    spec = task(task_id, script, **settings)
    spec["gang"] = {"roles": [role("worker", roles)] if isinstance(roles, int) else roles, **(options or {})}
    return spec


def multi_instance(task_id, instances, coordination="true", script="true", **settings):
    spread = models.MultiInstanceSettings(number_of_instances=instances, coordination_command_line=shell(coordination))
    return task(task_id, script, multi_instance_settings=spread, **settings)


def details(failure):
    return {detail.name: detail.value for detail in failure.details}


def own_route(batch, path):
    response = batch.send_request(HttpRequest("GET", f"/batchyard/v1/{path}"))
    response.raise_for_status()
    return response.json()


def share_mount(path, share):
    settings = {"accountName": "elsewhere", "accountKey": "a2V5", "relativeMountPath": path}
    url = f"https://elsewhere.file.core.windows.net/{share}"
    return models.MountConfiguration({"azureFileShareConfiguration": settings | {"azureFileUrl": url}})


def container_mount(path, account, container):
    settings = {"accountName": account, "containerName": container, "relativeMountPath": path}
    return models.MountConfiguration({"azureBlobFileSystemConfiguration": settings})


def start_task(script="true", **settings):
    return models.BatchStartTask(command_line=shell(script), **settings)


def preparation(script="true", **settings):
    return models.BatchJobPreparationTask(command_line=shell(script), **settings)


def release(script="true", **settings):
    return models.BatchJobReleaseTask(command_line=shell(script), **settings)


def manager(script="true", **settings):
    return models.BatchJobManagerTask(id="manager", command_line=shell(script), **settings)


def auto_pool(lifetime="job", pool=None, **settings):
    template = models.BatchPoolSpecification(vm_size="standard_d2_v3", **(pool or {"target_dedicated_nodes": 1}))
    spec = models.BatchAutoPoolSpecification(pool_lifetime_option=lifetime, pool=template, **settings)
    return models.BatchPoolInfo(auto_pool_specification=spec)


def retries(count):
    return models.BatchTaskConstraints(max_task_retry_count=count)


def after(*task_ids, ranges=()):
    spans = [models.BatchTaskIdRange(start=start, end=end) for start, end in ranges]
    return models.BatchTaskDependencies(task_ids=list(task_ids), task_id_ranges=spans)


def near(node):
    return models.BatchAffinityInfo(affinity_id=node.affinity_id)


def variables(**values):
    return [models.EnvironmentSetting(name=name, value=value) for name, value in values.items()]


def text(download):
    return b"".join(download).decode()


@contextmanager
def refused(status, code=None):
    """Expect an error. The SDK drops the code of a failed download, and a failed HEAD has none."""
    with pytest.raises(HttpResponseError) as caught:
        yield caught
    assert caught.value.status_code == status
    if code is not None:
        assert caught.value.response.json()["code"] == code


def in_state(read, state):
    """Wait until `read` returns a resource in this state, and return it."""

    def reached():
        resource = read()
        return resource if resource.state == state else None

    return wait_for(reached)


class Journal:
    """A file outside every node, in which commands note what they did."""

    def __init__(self, path):
        self._path = path
        self.count = f"wc -l < {shlex.quote(str(path))}"
        path.touch()

    def note(self, words):
        return f'echo "{words}" >> {shlex.quote(str(self._path))}'

    @property
    def lines(self):
        return self._path.read_text().splitlines()

    def wait(self, count):
        wait_for(lambda: len(self.lines) >= count)
        return self.lines


class Gate:
    """Holds commands at `hold` until the test opens it. It is a file lock, so it also opens if the test dies."""

    def __init__(self, path):
        self._arrivals = Journal(path.with_suffix(".arrivals"))
        self._lock = path.open("w")
        fcntl.flock(self._lock, fcntl.LOCK_EX)
        self.hold = f"{self._arrivals.note('$$')}; flock --shared {shlex.quote(str(path))} true"

    def hold_until_terminated(self, last_words):
        """Hold, and run `last_words` on SIGTERM, whether the signal reaches the shell or its child first."""
        return f"trap {shlex.quote(last_words)} TERM; while :; do ({self.hold}) & wait; done"

    def reached(self, count=1):
        """Wait until this many commands have come to the gate, and return their process ids."""
        return [int(pid) for pid in self._arrivals.wait(count)]

    def open(self):
        self._lock.close()


class Pool:
    def __init__(self, batch, pool_id):
        self._batch = batch
        self.id = pool_id

    def read(self):
        return self._batch.get_pool(self.id)

    def nodes(self):
        return list(self._batch.list_nodes(self.id))

    def node_ids(self):
        return [node.id for node in self.nodes()]

    def node(self, node_id=None):
        """The node with this id, or the only one."""
        if node_id is not None:
            return self._batch.get_node(self.id, node_id)
        (only,) = self.nodes()
        return only

    def wait_steady(self):
        wait_for(lambda: self.read().allocation_state == "steady")

    def wait_nodes(self, state):
        self.wait_steady()
        wait_for(lambda: all(node.state == state for node in self.nodes()))

    def resize(self, nodes, option=None):
        options = models.BatchPoolResizeOptions(target_dedicated_nodes=nodes, node_deallocation_option=option)
        return self._batch.begin_resize_pool(self.id, options, **QUICKLY)

    def remove(self, node_id, option=None):
        options = models.BatchNodeRemoveOptions(node_ids=[node_id], node_deallocation_option=option)
        return self._batch.begin_remove_nodes(self.id, options, **QUICKLY)

    # The SDK exports no model for these two bodies, and fails without a body.
    def reboot(self, option="requeue"):
        return self._batch.begin_reboot_node(self.id, self.node().id, {"nodeRebootOption": option}, **QUICKLY)

    def reimage(self, option="requeue"):
        return self._batch.begin_reimage_node(self.id, self.node().id, {"nodeReimageOption": option}, **QUICKLY)

    def deallocate(self, option="requeue"):
        return self._batch.begin_deallocate_node(self.id, self.node().id, {"nodeDeallocateOption": option}, **QUICKLY)

    def start(self):
        return self._batch.begin_start_node(self.id, self.node().id, **QUICKLY)

    def file(self, path, node_id=None):
        return text(self._batch.download_node_file(self.id, node_id or self.node().id, path))

    def reservation(self):
        return own_route(self._batch, f"pools/{self.id}/reservation")["reservation"]

    def paths(self, node_id=None):
        return {file.name for file in self._batch.list_node_files(self.id, node_id or self.node().id, recursive=True)}


class Job:
    def __init__(self, batch, job_id):
        self._batch = batch
        self.id = job_id

    def read(self):
        return self._batch.get_job(self.id)

    def wait(self, state):
        return in_state(self.read, state)

    def update(self, **settings):
        self._batch.update_job(self.id, models.BatchJobUpdateOptions(**settings))

    def disable(self, option):
        return self._batch.begin_disable_job(self.id, models.BatchJobDisableOptions(disable_tasks=option), **QUICKLY)

    def enable(self):
        return self._batch.begin_enable_job(self.id, **QUICKLY)

    def terminate(self, reason="Done", **flags):
        return self._batch.begin_terminate_job(self.id, {"terminateReason": reason}, **flags, **QUICKLY)

    def delete(self, **flags):
        return self._batch.begin_delete_job(self.id, **flags, **QUICKLY)

    def add(self, *tasks):
        """Add tasks one by one, so that they arrive in this order."""
        for options in tasks:
            self._batch.create_task(self.id, options)

    def run(self, options):
        self.add(options)
        return self.finished(options.id)

    def task(self, task_id):
        return self._batch.get_task(self.id, task_id)

    def tasks(self):
        return list(self._batch.list_tasks(self.id))

    def states(self):
        return {each.id: each.state for each in self.tasks()}

    def wait_task(self, task_id, state):
        return in_state(lambda: self.task(task_id), state)

    def finished(self, task_id):
        """Wait for a task to complete, and return its execution info."""
        return self.wait_task(task_id, "completed").execution_info

    def counts(self):
        return self._batch.get_job_task_counts(self.id).task_counts

    def wait_completed(self, count):
        wait_for(lambda: self.counts().completed == count)

    def file(self, task_id, path="stdout.txt", **options):
        return text(self._batch.download_task_file(self.id, task_id, path, **options))

    def directory(self, task_id):
        return f"workitems/{self.id}/job-1/{task_id}"

    def statuses(self, **query):
        return list(self._batch.list_job_preparation_and_release_task_status(self.id, **query))

    def preparation_info(self):
        (status,) = self.statuses()
        return status.job_preparation_task_execution_info

    def release_info(self):
        (status,) = self.statuses()
        return status.job_release_task_execution_info

    def why(self, task_id=None):
        subject = f"jobs/{self.id}" + (f"/tasks/{task_id}" if task_id else "")
        return own_route(self._batch, f"{subject}/why")

    def gang(self, task_id):
        return own_route(self._batch, f"jobs/{self.id}/tasks/{task_id}/members")

    def members(self, task_id, key):
        return [member.get(key) for member in self.gang(task_id)["members"]]

    def wait_members(self, task_id, states):
        wait_for(lambda: self.members(task_id, "state") == states)

    def subtasks(self, task_id, **query):
        return list(self._batch.list_subtasks(self.id, task_id, **query))

    def outputs(self, task_id, path="stdout.txt"):
        """One file of each member, by rank."""
        report = self.gang(task_id)
        return [
            text(self._batch.download_node_file(report["poolId"], member["nodeId"], f"{member['directory']}/{path}"))
            for member in report["members"]
        ]


class Schedule:
    def __init__(self, batch, schedule_id):
        self._batch = batch
        self.id = schedule_id

    def read(self, **query):
        return self._batch.get_job_schedule(self.id, **query)

    def wait(self, state):
        return in_state(self.read, state)

    def job_ids(self, **query):
        return [job.id for job in self._batch.list_jobs_from_schedule(self.id, **query)]

    def job(self, number):
        """Wait until the schedule has made this job."""
        job_id = f"{self.id}:job-{number}"
        wait_for(lambda: job_id in self.job_ids())
        return Job(self._batch, job_id)

    def terminate(self):
        return self._batch.begin_terminate_job_schedule(self.id, **QUICKLY)

    def delete(self):
        # The SDK fails if it is given `force` here.
        return self._batch.begin_delete_job_schedule(self.id, **QUICKLY)


class Scene:
    """Makes pools, jobs and schedules with fresh ids, and deletes them after the test."""

    def __init__(self, batch, unique_id):
        self._batch = batch
        self._unique_id = unique_id
        self._pools = []
        self._jobs = []
        self._schedules = []

    def pool(self, nodes=1, slots=None, fill=None, order=None, until="idle", **settings):
        settings.setdefault("id", self._unique_id())
        if fill or order:
            policy = models.BatchTaskSchedulingPolicy(node_fill_type=fill or "spread", job_default_order=order)
            settings["task_scheduling_policy"] = policy
        options = models.BatchPoolCreateOptions(target_dedicated_nodes=nodes, task_slots_per_node=slots, **settings)
        self._batch.create_pool(options)
        pool = Pool(self._batch, options.id)
        self._pools.append(pool)
        pool.wait_nodes(until)
        return pool

    def job(self, pool=None, **settings):
        """A job on this pool, or on a new pool of one node."""
        settings.setdefault("id", self._unique_id())
        self._batch.create_job(models.BatchJobCreateOptions(**self._on(pool, settings)))
        self._jobs.append(Job(self._batch, settings["id"]))
        return self._jobs[-1]

    def schedule(self, pool=None, timetable=None, schedule_id=None, **job_settings):
        options = models.BatchJobScheduleCreateOptions(
            id=schedule_id or self._unique_id(),
            schedule=models.BatchJobScheduleConfiguration(**(timetable or {})),
            job_specification=models.BatchJobSpecification(**self._on(pool, job_settings)),
        )
        self._batch.create_job_schedule(options)
        self._schedules.append(Schedule(self._batch, options.id))
        return self._schedules[-1]

    def adopt(self, pool_id):
        """A pool that the server made."""
        self._pools.append(Pool(self._batch, pool_id))
        return self._pools[-1]

    def _on(self, pool, settings):
        if "pool_info" in settings:
            return settings
        return settings | {"pool_info": models.BatchPoolInfo(pool_id=(pool or self.pool()).id)}

    def clear(self):
        for schedule in self._schedules:
            if _is_live(schedule):
                schedule.delete().result()
        for job in self._jobs:
            if _is_live(job):
                job.delete(force=True).result()
        for pool in self._pools:
            if _is_live(pool):
                self._batch.begin_delete_pool(pool.id, **QUICKLY).result()


def _is_live(resource):
    try:
        return resource.read().state != "deleting"
    except ResourceNotFoundError:
        return False

"""A client that also uses schedules, managers, auto pools, preemption, autoscale, output files and packages."""

from msgspec.structs import asdict, replace

from batchyard.core.account import applications
from batchyard.core.jobs import job_operations, schedules, task_operations
from batchyard.core.pools import autoscaling, node_operations
from batchyard.model.records import NodeIntent
from batchyard.model.specs.files import PackageReference, UploadCondition
from batchyard.model.specs.jobs import AutoPool, JobTemplate, ManagerTask, PoolInfo, PoolLifetime
from batchyard.model.specs.pools import AutoScaleChange, PoolTemplate
from batchyard.model.specs.schedules import SchedulePatch, ScheduleSpec, Timetable
from batchyard.model.times import HOUR, MINUTE, format_instant
from tests.simulator.clients.operations import Client
from tests.simulator.parts import output_file

_SCHEDULE_IDS = ("s", "S", "t", "d")
_FORMULAS = (
    "$TargetDedicatedNodes = min($PendingTaskSlots, 3)",
    "$TargetDedicatedNodes = min($PendingTasks, 2); $NodeDeallocationOption = taskcompletion",
    "$TargetDedicatedNodes = 1; $TargetLowPriorityNodes = $ActiveTasks > 0",
    "$TargetDedicatedNodes = 4 * avg($CPUPercent.GetSample(1))",
)


class RichClient(Client):
    def pool_spec(self):
        spec = replace(super().pool_spec(), application_package_references=self._packages())
        if self._chance(0.8):
            return spec
        targets = {"target_dedicated_nodes": 0, "target_low_priority_nodes": 0}
        return replace(spec, enable_auto_scale=True, **targets, **asdict(self._scaling()))

    def job_spec(self, lifetime=PoolLifetime.JOB):
        spec = super().job_spec()
        if self._chance(0.2 if lifetime is PoolLifetime.JOB else 0.7):
            pool = _without_id(PoolTemplate, self.pool_spec())
            auto_pool = AutoPool(pool_lifetime_option=lifetime, keep_alive=self._chance(0.2), pool=pool)
            spec = replace(spec, pool_info=PoolInfo(auto_pool_specification=auto_pool))
        return replace(spec, job_manager_task=self._manager() if self._chance(0.25) else None)

    def challenge(self):
        """Requests for a new job that outranks one with work under way, which chance alone seldom brings about."""
        victim = self._existing({key: job for key, job in self._world.view.jobs.items() if job.task_counts.running})
        if victim is None:
            return []
        place = {
            "priority": victim.spec.priority + self._one(0, 1, 1, 2),
            "pool_info": PoolInfo(pool_id=victim.pool_id),
        }
        job = replace(self.job_spec(), id=f"u{self._random.randrange(6)}", **place)
        specs = [replace(self._task_spec(job), depends_on=None) for _ in range(self._one(1, 2, 3))]
        return [(job_operations.add_job, job), (task_operations.add_tasks, job.id, specs)]

    def _more_operations(self):
        def on_schedule(*more):
            return lambda: [self._schedule(), *(make() for make in more), self._when()]

        def force():
            return self._chance(0.3)

        return {
            schedules.add_schedule: (2, lambda: [self._schedule_spec()]),
            schedules.update_schedule: (1, on_schedule(self._schedule_update)),
            schedules.disable_schedule: (0.5, on_schedule()),
            schedules.enable_schedule: (1, on_schedule()),
            schedules.terminate_schedule: (0.5, on_schedule(force)),
            schedules.delete_schedule: (1, on_schedule(force)),
            autoscaling.enable: (0.7, lambda: [self._pool(), self._scaling(), self._when()]),
            autoscaling.disable: (0.5, lambda: [self._pool()]),
            node_operations.start_node: (3, self._node),
            applications.add_version: (2, lambda: ["App", self._one("1", "2"), "digest", self._chance(0.5)]),
            applications.remove: (0.3, lambda: ["app", self._one(None, "1")]),
        }

    def _job_settings(self):
        preemption = {"priority": self._one(0, 0, 2, 5, -5), "allow_task_preemption": self._chance(0.7)}
        return super()._job_settings() | preemption

    def _task_spec(self, job):
        spec = super()._task_spec(job)
        return replace(spec, output_files=self._outputs(), application_package_references=self._packages())

    def _restart(self):
        return self._one(NodeIntent.REBOOT, NodeIntent.REIMAGE, NodeIntent.DEALLOCATE)

    def _manager(self):
        return ManagerTask(
            id="manager",
            command_line="manage",
            constraints=self._constraints(),
            output_files=self._outputs(),
            kill_job_on_completion=self._chance(0.4),
            run_exclusive=self._chance(0.5),
            allow_low_priority_node=self._chance(0.6),
        )

    def _outputs(self):
        return tuple(output_file(self._one(*UploadCondition)) for _ in range(self._one(0, 0, 0, 1, 2)))

    def _packages(self):
        return (PackageReference(application_id="app", version=self._one(None, "1")),) if self._chance(0.08) else ()

    def _scaling(self):
        interval = self._one("PT1S", "PT10S", "PT5M")
        return AutoScaleChange(auto_scale_formula=self._one(*_FORMULAS), auto_scale_evaluation_interval=interval)

    def _schedule(self):
        schedule = self._existing(self._world.view.schedules)
        return schedule.spec.id if schedule else self._one(*_SCHEDULE_IDS)

    def _schedule_spec(self):
        return ScheduleSpec(
            id=self._one(*_SCHEDULE_IDS), schedule=self._timetable(), job_specification=self._template()
        )

    def _schedule_update(self):
        return self._one(SchedulePatch(schedule=self._timetable()), SchedulePatch(job_specification=self._template()))

    def _template(self):
        return _without_id(JobTemplate, self.job_spec(self._one(*PoolLifetime)))

    def _timetable(self):
        now = self._world.now
        return Timetable(
            do_not_run_until=self._one(None, None, format_instant(now + MINUTE)),
            do_not_run_after=self._one(None, None, format_instant(now + HOUR)),
            start_window=self._one(None, "PT1M"),
            recurrence_interval=self._one(None, "PT5S", "PT5S", "PT10M"),
        )


def _without_id(template, spec):
    return template(**{name: getattr(spec, name) for name in template.__struct_fields__})

"""The jobs of a chaos run. Each follows from a random generator alone."""

import shlex
from dataclasses import dataclass
from pathlib import Path

SLOTS = 2
CONTAINERS = INPUTS, RESULTS, BLOBS = "inputs", "results", "blobs"
# The file in a private directory to which each run adds its id, and the one that each run writes anew.
TRAIL, RESULT = "trail", "out/result"
PREPARATION, RELEASE = "preparation", "release"
FINISH, TERMINATE, DELETE = "finish", "terminate", "delete"

_SCRIPT = Path(__file__).with_name("task.sh")
# Enough for the agent to hand them on from task to task, in whole folders too.
_SHIPPED_FILES = 200


@dataclass(frozen=True)
class TaskPlan:
    id: str
    # What task.sh is to do.
    steps: tuple[str, ...] = ()
    retries: int = 0
    parents: tuple[str, ...] = ()
    members: int = 0
    memory: str | None = None

    @property
    def is_hog(self):
        return "hog" in self.steps

    @property
    def result_size(self):
        return next((int(step.removeprefix("return=")) for step in self.steps if step.startswith("return=")), 0)

    @property
    def may_fail(self):
        return self.is_hog or any(step.startswith(("exit=", "fail=")) for step in self.steps)


@dataclass(frozen=True)
class JobPlan:
    id: str
    pool: str
    tasks: tuple[TaskPlan, ...]
    prepared: bool = False
    fate: str = FINISH
    # The job that it waits for, and whether that must succeed or only end.
    after: str | None = None
    needs_success: bool = False

    @property
    def has_outputs(self):
        """Whether it is a job of `run --output`, whose tasks have private directories."""
        return TRAIL in self.tasks[0].steps

    @property
    def is_shipped(self):
        return any(step.startswith("shipped=") for step in self.tasks[0].steps)


def flood(random, job_id, pool):
    """Alone on its pool, such a job has its tasks prefetched."""
    steps = [("exit=3",) if random.random() < 0.01 else () for _ in range(random.randint(100, 400))]
    tasks = tuple(TaskPlan(f"t{number}", each) for number, each in enumerate(steps))
    return JobPlan(job_id, pool, tasks, prepared=random.random() < 0.3, fate=_fate(random))


def sweep(random, job_id, pool):
    """Short tasks that each return files, which are small enough to travel in a list, or too large for that."""
    shipped = random.choice([(), (f"shipped={_SHIPPED_FILES}",)])
    sizes = random.choices([20, 100_000], [9, 1], k=random.randint(30, 90))
    tasks = tuple(TaskPlan(f"t{number}", (TRAIL, *shipped, f"return={size}")) for number, size in enumerate(sizes))
    return JobPlan(job_id, pool, tasks, fate=random.choices([FINISH, DELETE], [5, 1])[0])


def make_folder_to_ship(folder):
    (folder / "data").mkdir(parents=True)
    (folder / "visitors").touch()
    for name in (f"data/{number}" for number in range(_SHIPPED_FILES)):
        (folder / name).write_text(f"{name}\n")


def mixture(random, job_id, pool):
    tasks = []
    for number in range(random.randint(5, 12)):
        sound = [task.id for task in tasks if not task.may_fail]
        parents = random.sample(sound, min(len(sound), random.choice([0, 0, 1, 2])))
        tasks.append(TaskPlan(f"t{number}", parents=tuple(parents), **_behaviour(random, job_id)))
    return JobPlan(job_id, pool, tuple(tasks), prepared=random.random() < 0.7, fate=_fate(random))


def sequel(random, job_id, earlier):
    """A job of `run` that waits for another. Its tasks have private directories and limits on memory."""
    tasks = (
        TaskPlan("t0", (TRAIL, f"talk={random.randint(1, 30)}"), memory="64M"),
        TaskPlan("t1", (TRAIL, "talk=3", "fail=1"), retries=1),
        TaskPlan("t2", (TRAIL, "hog"), memory="16M-32M"),
    )
    is_sound = earlier.fate == FINISH and not any(task.may_fail for task in earlier.tasks)
    return JobPlan(job_id, earlier.pool, tasks, after=earlier.id, needs_success=is_sound)


def _fate(random):
    return random.choices([FINISH, TERMINATE, DELETE], [4, 1, 1])[0]


def _behaviour(random, job_id):
    pause = f"sleep={random.uniform(0.02, 0.6):.2f}"
    child = random.choice(["child", "child", "stubborn", "daemon"])
    return random.choice(
        [
            {"steps": (pause,)},
            {"steps": (f"sleep={random.uniform(0.5, 2):.2f}",)},
            {"steps": (pause, f"exit={random.randint(1, 9)}"), "retries": random.randint(0, 2)},
            {"steps": ("sleep=0.05", f"fail={random.randint(1, 3)}"), "retries": 2},
            {"steps": (f"leave={child}", pause)},
            {"steps": (f"talk={random.randint(10, 60)}",)},
            {"steps": (pause, "write")},
            {"steps": (f"read={job_id}", "write")},
            {"steps": random.choice([(pause,), ("meet", pause), (pause, "fail=1")]), "retries": 1, "members": 3},
        ]
    )


def job_body(job, evidence):
    body = {"id": job.id, "poolInfo": {"poolId": job.pool}, "usesTaskDependencies": True}
    if job.has_outputs:
        body["run"] = {"outputs": [TRAIL, RESULT]}
    if job.after:
        body["run"]["after"] = [{"jobId": job.after, "condition": "success" if job.needs_success else "end"}]
    if job.prepared:
        body["jobPreparationTask"] = {"id": PREPARATION, "commandLine": _line(evidence, "sleep=0.1", "leave=child")}
        body["jobReleaseTask"] = {"id": RELEASE, "commandLine": _line(evidence, "sleep=0.1")}
    return body


def task_body(job, task, evidence):
    body = {"id": task.id, "commandLine": _line(evidence, *task.steps)}
    body["constraints"] = {"maxTaskRetryCount": task.retries}
    if task.parents:
        body["dependsOn"] = {"taskIds": task.parents}
    if task.memory:
        body["memory"] = task.memory
    if task.members:
        body["gang"] = {"roles": [{"name": "worker", "numTasks": task.members}]}
    if f"read={job.id}" in task.steps:
        body["resourceFiles"] = [{"httpUrl": f"batchyard://{INPUTS}/{job.id}", "filePath": "input"}]
    if "write" in task.steps:
        destination = {"container": {"containerUrl": f"batchyard://{RESULTS}", "path": f"{job.id}.{task.id}"}}
        options = {"uploadCondition": "tasksuccess"}
        body["outputFiles"] = [{"filePattern": "output", "destination": destination, "uploadOptions": options}]
    return body


def _line(evidence, *steps):
    return shlex.join(["/bin/sh", str(_SCRIPT), str(evidence), *steps])

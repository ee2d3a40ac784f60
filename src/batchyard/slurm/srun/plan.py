"""What each task of a step gets: its variables, its GPUs, and where its input and output go."""

import os
from collections.abc import Mapping, Sequence

from batchyard.host.linux import own_umask
from batchyard.model.threads import THREAD_VARIABLES, THREADS_MARK
from batchyard.slurm.errors import SlurmError
from batchyard.slurm.options.parser import Given
from batchyard.slurm.srun.allocation import Allocation
from batchyard.slurm.srun.frames import Launch, Task
from batchyard.slurm.srun.layout import Layout, Share
from batchyard.slurm.srun.step import Streams
from batchyard.slurm.wrapper import hostlist, patterns
from batchyard.slurm.wrapper.commands import with_commands
from batchyard.slurm.wrapper.exports import exported

# Whatever --export says, a task can find its command and its job.
_KEPT_PREFIXES = ("SLURM_", "AZ_BATCH_", "BATCHYARD_")
_KEPT = ("PATH", "CUDA_VISIBLE_DEVICES", "CUDA_DEVICE_ORDER", "GLOO_SOCKET_IFNAME")
_STDOUT, _STDERR = 1, 2


class Plan:
    def __init__(
        self,
        job: Allocation,
        layout: Layout,
        places: Sequence[tuple[Share, list[int]]],
        step_id: int,
        given: Given,
        environ: Mapping[str, str],
    ) -> None:
        self._job = job
        self._request = layout.request
        self._places = places
        self._step_id = step_id
        self._given = given
        self._environ = environ
        self._hosts = [job.nodes[share.node].name for share, _ in places]
        self._place_of = {rank: place for place, (share, _) in enumerate(places) for rank in share.ranks}
        self._folder = os.path.abspath(given.get("chdir", "."))
        self._append = given["open-mode"] == "append" if "open-mode" in given else job.record.append
        output: str = given.get("output", "all")
        self._paths = {
            stream: {rank: self._path(pattern, rank) for rank in self._place_of}
            for stream, pattern in ((_STDOUT, output), (_STDERR, given.get("error", output)))
        }
        # Appends from several machines to one file can be lost on NFS, so srun alone writes such a file.
        writers: dict[str, set[int]] = {}
        for paths in self._paths.values():
            for rank, path in paths.items():
                writers.setdefault(path, set()).add(self._place_of[rank])
        self._shared = {path for path, nodes in writers.items() if path and len(nodes) > 1} - {os.devnull}

    def launches(self, command: list[str]) -> list[Launch]:
        """One for each node of the step."""
        environment, umask = self._environment(), own_umask()
        whole_lines = "unbuffered" not in self._given and len(self._place_of) > 1
        return [
            Launch(command, environment, self._folder, umask, self._append, whole_lines, self._tasks(place))
            for place in range(len(self._places))
        ]

    def open_streams(self) -> Streams:
        try:
            files = {path: patterns.open_output(path, append=self._append) for path in self._shared}
        except OSError as error:
            raise SlurmError(f"cannot open {error.filename}: {error.strerror}") from None
        stdout, stderr = (
            {rank: files.get(path, stream) for rank, path in paths.items()} for stream, paths in self._paths.items()
        )
        return Streams(stdout, stderr)

    def _tasks(self, place: int) -> list[Task]:
        share, gpus = self._places[place]
        each, width = self._request.gpus_per_task, len(str(len(self._place_of) - 1))
        tasks = []
        for local, rank in enumerate(share.ranks):
            own_gpus = gpus[local * each : (local + 1) * each] if each else None if share.gpus is None else gpus
            variables = {"SLURM_PROCID": str(rank), "SLURM_LOCALID": str(local), **self._node_variables(place)}
            label = f"{rank:{width}}: " if "label" in self._given else ""
            stdin = self._path(self._given.get("input", "all"), rank)
            stdout, stderr = ("" if paths[rank] in self._shared else paths[rank] for paths in self._paths.values())
            tasks.append(Task(rank, variables, own_gpus, label, stdin, stdout, stderr))
        return tasks

    def _path(self, pattern: str, rank: int) -> str:
        """Empty for srun's own stream."""
        if pattern.lower() in ("all", "-", str(rank)):
            return ""
        if pattern.lower() == "none" or (pattern.isdecimal() and int(pattern[:9]) in self._place_of):
            return os.devnull
        job, place = self._job.variables, self._place_of[rank]
        name = patterns.fill(
            pattern,
            job_id=job["SLURM_JOB_ID"],
            name=self._job.record.name,
            user=self._job.record.user,
            node=self._hosts[place],
            array_job_id=job.get("SLURM_ARRAY_JOB_ID"),
            array_index=job.get("SLURM_ARRAY_TASK_ID"),
            step=self._step_id,
            task=rank,
            node_index=place,
        )
        return os.path.join(self._folder, name)

    def _environment(self) -> dict[str, str]:
        environ = self._environ
        try:
            chosen = exported(self._given.get("export", environ.get("SLURM_EXPORT_ENV", "ALL")), environ)
        except ValueError as error:
            raise SlurmError(f"invalid --export: {error}") from None
        kept = {name: value for name, value in environ.items() if name in _KEPT or name.startswith(_KEPT_PREFIXES)}
        variables = self._job.variables | kept | chosen | self._step_variables()
        return with_commands(variables | ({"PWD": self._folder} if "chdir" in self._given else {}))

    def _step_variables(self) -> dict[str, str]:
        request, tasks, nodes = self._request, len(self._place_of), len(self._places)
        counts = hostlist.counts([len(share.ranks) for share, _ in self._places])
        address = self._environ.get("BATCHYARD_ADDRESS", "127.0.0.1:0").rpartition(":")[0]
        values = {
            **dict.fromkeys(("STEP_ID", "STEPID"), self._step_id),
            **dict.fromkeys(("NTASKS", "NPROCS", "STEP_NUM_TASKS"), tasks),
            **dict.fromkeys(("NNODES", "STEP_NUM_NODES"), nodes),
            **dict.fromkeys(("TASKS_PER_NODE", "STEP_TASKS_PER_NODE"), counts),
            **dict.fromkeys(("LAUNCH_NODE_IPADDR", "SRUN_COMM_HOST"), address),
            "STEP_NODELIST": hostlist.compress(self._hosts),
            "NTASKS_PER_NODE": request.ntasks_per_node,
            "CPUS_PER_TASK": request.cpus_per_task,
            "GPUS_PER_TASK": request.gpus_per_task,
            "DISTRIBUTION": self._given.get("distribution"),
            "JOB_NAME": self._given.get("job-name"),
        }
        return {f"SLURM_{name}": str(value) for name, value in values.items() if value is not None}

    def _node_variables(self, place: int) -> dict[str, str]:
        share, _ = self._places[place]
        variables = {
            "SLURMD_NODENAME": self._hosts[place],
            "SLURM_NODEID": str(place),
            "SLURM_GTIDS": ",".join(map(str, share.ranks)),
            "SLURM_CPUS_ON_NODE": str(share.cpus),
        }
        if whole := self._job.nodes[share.node].gpus:
            variables["SLURM_GPUS_ON_NODE"] = str(whole if share.gpus is None else share.gpus)
        # The job's thread counts are its whole node's, and each task gets its part. The user's own stay.
        if mark := self._environ.get(THREADS_MARK):
            cores = self._request.cpus_per_task or max(share.cpus // len(share.ranks), 1)
            ours = (name for name in (*THREAD_VARIABLES, THREADS_MARK) if self._environ.get(name) == mark)
            variables |= dict.fromkeys(ours, str(cores))
        return variables

"""Every option of `sbatch` and `srun`, and what becomes of it. docs/reference/slurm.md is tested against this."""

from collections.abc import Callable
from functools import cache
from typing import NamedTuple

from batchyard.slurm.options import values

SERVED, ACCEPTED, REFUSED = "served", "accepted", "refused"
BOTH, SBATCH, SRUN = ("sbatch", "srun"), ("sbatch",), ("srun",)


class Option(NamedTuple):
    name: str
    letter: str
    # None for a flag.
    read: Callable[[str], object] | None
    # Whether the value may be left out, in which case it must be attached if it is given.
    is_optional: bool
    commands: tuple[str, ...]
    fate: str
    # What it does, why it cannot matter, or the nearest thing that works.
    note: str


def _option(
    spelling: str,
    note: str,
    read: Callable[[str], object] = values.text,
    only: tuple[str, ...] = BOTH,
    fate: str = SERVED,
) -> Option:
    """`spelling` is such as `J/job-name=`. A value follows `=`, and may follow `?`."""
    letter, _, name = spelling.rpartition("/")
    return Option(name.rstrip("=?"), letter, read if name[-1] in "=?" else None, name[-1] == "?", only, fate, note)


def _accepted(spellings: str, reason: str, only: tuple[str, ...] = BOTH) -> list[Option]:
    return [_option(spelling, reason, str, only, ACCEPTED) for spelling in spellings.split()]


def _refused(spellings: str, advice: str, only: tuple[str, ...] = BOTH) -> list[Option]:
    return [_option(spelling, advice, str, only, REFUSED) for spelling in spellings.split()]


_PARTITION = "Put those machines in a pool, and name it with --partition"

OPTIONS = (
    _option("J/job-name=", "The job's name"),
    _option("p/partition=", "The pool to run on"),
    _option("D/chdir=", "The working directory", values.path),
    _option("o/output=", "The pattern of the file for standard output", values.path),
    _option("e/error=", "The pattern of the file for standard error", values.path),
    _option("i/input=", "The pattern of the file for standard input", values.path),
    _option("open-mode=", "append or truncate", values.open_mode),
    _option("export=", "ALL, NONE, or the variables to pass on", str),
    _option("N/nodes=", "The number of nodes, or a range", values.nodes),
    _option("use-min-nodes", "Take the fewest nodes of a range that hold the job"),
    _option("n/ntasks=", "The number of tasks", values.count),
    _option("ntasks-per-node=", "The tasks on each node", values.count),
    _option("tasks-per-node=", "The same as --ntasks-per-node", values.count),
    _option("c/cpus-per-task=", "The cores for each task", values.count),
    _option("cpus-per-gpu=", "The cores for each GPU", values.count),
    _option("mincpus=", "The least number of cores on each node", values.count),
    _option("mem=", "The memory on each node", values.memory),
    _option("mem-per-cpu=", "The memory for each core", values.memory),
    _option("mem-per-gpu=", "The memory for each GPU", values.memory),
    _option("G/gpus=", "The GPUs in all", values.gpus),
    _option("gpus-per-node=", "The GPUs on each node", values.gpus),
    _option("gpus-per-task=", "The GPUs for each task", values.gpus),
    _option("gres=", "gpu:N, the GPUs on each node", values.gres),
    _option("exclusive?", "Take whole nodes", values.exclusive),
    _option("O/overcommit", "Take one task's cores on each node, however many tasks it has"),
    _option("t/time=", "The time limit", values.time_limit),
    _option("signal=", "[B:]SIGNAL[@SECONDS], sent before the time limit", values.signal),
    _option("d/dependency=", "afterok, afterany, afternotok, after or singleton", values.dependency),
    _option("H/hold", "Wait for `scontrol release`"),
    _option("nice?", "Lower the priority among your jobs, by 100 if no number is given", values.integer),
    _option("comment=", "A comment, which listings show"),
    _option("Q/quiet", "Print only errors"),
    _option("h/help", "List the options"),
    _option("usage", "The same as --help"),
    _option("V/version", "Print the release of Slurm whose behaviour is followed"),
    _option("a/array=", "Indexes such as 0-9, 1,3,5 or 0-100:5, with %N to run N at once", values.array, SBATCH),
    _option("wrap=", "Run this command with sh, in place of a script", str, SBATCH),
    _option("W/wait", "Wait for the job's end, and exit with its status", only=SBATCH),
    _option("parsable", "Print only the job's id", only=SBATCH),
    _option("requeue", "Let the job be requeued, as is the default", only=SBATCH),
    _option("no-requeue", "Never run the script a second time", only=SBATCH),
    _option("test-only", "Check the job, and submit nothing", only=SBATCH),
    _option("ignore-pbs", "Take #PBS and #BSUB lines for comments", only=SBATCH),
    _option("l/label", "Start each line with its task's number", only=SRUN),
    _option("u/unbuffered", "Pass output on at once", only=SRUN),
    _option("pty", "Give the first task your terminal", only=SRUN),
    _option("K/kill-on-bad-exit?", "0 lets the other tasks go on when one fails", values.whole, SRUN),
    _option("w/nodelist=", "Run on these of the job's nodes", only=SRUN),
    _option("x/exclude=", "Leave out these of the job's nodes", only=SRUN),
    _option("r/relative=", "Start at this node of the job", values.whole, SRUN),
    _option("m/distribution=", "block or cyclic", values.distribution),
    _option("exact", "Take only what the step asks for", only=SRUN),
    _option("overlap", "Share cores and GPUs with other steps", only=SRUN),
    _option("mpi=", "Only none", values.mpi, SRUN),
    *_accepted("A/account= q/qos= wckey=", "It is recorded, but shares and limits go by user"),
    *_accepted("M/clusters= cluster=", "There is one cluster"),
    *_accepted("mail-type= mail-user=", "No mail is sent"),
    *_accepted("time-min=", "A job always gets its whole time limit"),
    *_accepted("s/oversubscribe", "It permits sharing, and a job's cores are never given to another"),
    *_accepted("hint= mem-bind= threads-per-core= ntasks-per-core=", "Tasks are not bound to hardware"),
    *_accepted("ntasks-per-socket= sockets-per-node= cores-per-socket= gres-flags=", "Tasks are not bound to hardware"),
    _option("gpu-bind=", "Only closest or none, which choose no particular GPU", values.gpu_binding, fate=ACCEPTED),
    *_accepted("cpu-bind= cpu_bind= accel-bind=", "Tasks are not bound to hardware", SRUN),
    *_accepted("contiguous switches= network= spread-job", "The network's shape is not known"),
    *_accepted("acctg-freq= profile= v/verbose", "It only changes what is reported"),
    *_accepted("wait-all-nodes=", "A job always starts on all its nodes together", SBATCH),
    *_accepted("get-user-env?", "The job gets the environment that --export describes", SBATCH),
    *_refused("w/nodelist= x/exclude=", _PARTITION, SBATCH),
    *_refused("F/nodefile= C/constraint= prefer= cluster-constraint= reservation= tmp=", _PARTITION),
    *_refused("batch=", _PARTITION, SBATCH),
    *_refused("b/begin=", "Submit with --hold, and run `scontrol release` at that time"),
    *_refused("deadline=", "Limit the job with --time"),
    *_refused("priority=", "Order your jobs with --nice"),
    *_refused("L/licenses=", "Limit how many run at once with --array=...%N or --dependency=singleton"),
    *_refused("ntasks-per-gpu= gpus-per-socket=", "Use --ntasks-per-node with --gpus-per-node"),
    *_refused("B/extra-node-info=", "Give --ntasks-per-node and --cpus-per-task"),
    *_refused("S/core-spec= thread-spec=", "Ask for the cores with --cpus-per-task"),
    *_refused("container= container-image= container-mounts=", "Use `batchyard run --image`"),
    *_refused("k/no-kill?", "A job that loses a node is requeued whole, so save checkpoints"),
    *_refused("uid= gid=", "Submit the job as that user"),
    *_refused("propagate?", "Call ulimit in the script"),
    *_refused("bb= bbf=", "Copy the files in the script"),
    *_refused("cpu-freq= gpu-freq= power= reboot delay-boot= mcs-label=", "Set the machines up beforehand"),
    *_refused("kill-on-invalid-dep=", "A job whose dependency has failed waits, so end it with scancel", SBATCH),
    *_refused("export-file=", "Use --export, or read the file in the script", SBATCH),
    *_refused("jobid=", "Use `batchyard exec JOB`", SRUN),
    *_refused("W/wait=", "Use --kill-on-bad-exit or --time", SRUN),
    *_refused("I/immediate?", "See what is free with sinfo", SRUN),
    *_refused("multi-prog het-group=", "Choose the program by SLURM_PROCID in a script", SRUN),
    *_refused("prolog= epilog= task-prolog= task-epilog= bcast?", "Put those commands in a script", SRUN),
    *_refused("x11?", "Use ssh -X", SRUN),
)

# The variables that stand for options, after SBATCH_.
SBATCH_VARIABLES = {
    "ACCOUNT": "account",
    "ARRAY_INX": "array",
    "CONSTRAINT": "constraint",
    "CONTAINER": "container",
    "CPUS_PER_GPU": "cpus-per-gpu",
    "DISTRIBUTION": "distribution",
    "ERROR": "error",
    "EXCLUSIVE": "exclusive",
    "EXPORT": "export",
    "GPU_BIND": "gpu-bind",
    "GPUS": "gpus",
    "GPUS_PER_NODE": "gpus-per-node",
    "GPUS_PER_TASK": "gpus-per-task",
    "GRES": "gres",
    "IGNORE_PBS": "ignore-pbs",
    "INPUT": "input",
    "JOB_NAME": "job-name",
    "MEM_PER_CPU": "mem-per-cpu",
    "MEM_PER_GPU": "mem-per-gpu",
    "MEM_PER_NODE": "mem",
    "NO_REQUEUE": "no-requeue",
    "OPEN_MODE": "open-mode",
    "OUTPUT": "output",
    "OVERCOMMIT": "overcommit",
    "PARTITION": "partition",
    "QOS": "qos",
    "REQUEUE": "requeue",
    "RESERVATION": "reservation",
    "SIGNAL": "signal",
    "TIMELIMIT": "time",
    "USE_MIN_NODES": "use-min-nodes",
    "WAIT": "wait",
    "WCKEY": "wckey",
}
# Those that describe a job's allocation, such as SLURM_NTASKS, are `srun`'s own business.
VARIABLES = {
    "sbatch": {f"SBATCH_{suffix}": name for suffix, name in SBATCH_VARIABLES.items()},
    "srun": {
        "SLURM_DISTRIBUTION": "distribution",
        "SLURM_KILL_BAD_EXIT": "kill-on-bad-exit",
        "SLURM_LABELIO": "label",
        "SLURM_OVERLAP": "overlap",
        "SLURM_PARTITION": "partition",
        "SLURM_TIMELIMIT": "time",
        "SLURM_UNBUFFEREDIO": "unbuffered",
        "SRUN_CPUS_PER_TASK": "cpus-per-task",
        "SRUN_EXPORT_ENV": "export",
    },
}


@cache
def options_of(command: str) -> dict[str, Option]:
    return {option.name: option for option in OPTIONS if command in option.commands}

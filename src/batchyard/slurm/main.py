"""Starts one of the commands, and turns its errors into a message and an exit status."""

from importlib import import_module

from batchyard.client.errors import ClientError
from batchyard.host.standard_output import OutputError, checked_output
from batchyard.slurm.errors import SlurmError, say

# Each of these modules has `main(arguments: list[str]) -> int`.
COMMANDS = {
    "sbatch": "submit.sbatch",
    "srun": "srun.main",
    "squeue": "query.squeue",
    "sacct": "query.sacct",
    "scancel": "query.scancel",
    "sinfo": "query.sinfo",
    "scontrol": "query.scontrol",
}
# The release whose behaviour and formats these commands follow. Tools parse it from `--version`.
VERSION = "22.05.8"

_INTERRUPTED = 130
_PIPE_CLOSED = 141


def main(arguments: list[str]) -> int:
    if not arguments or arguments[0] not in COMMANDS:
        say("batchyard.slurm", f"error: expected one of {', '.join(COMMANDS)}")
        return 2
    command, *rest = arguments
    try:
        with checked_output():
            status = _run(command, rest)
    except (SlurmError, ClientError, OutputError) as error:
        say(command, f"error: {error}")
        return error.status if isinstance(error, SlurmError) else 1
    except KeyboardInterrupt:
        return _INTERRUPTED
    except BrokenPipeError:
        return _PIPE_CLOSED
    return status


def _run(command: str, arguments: list[str]) -> int:
    if arguments in (["--version"], ["-V"]):
        print(f"slurm {VERSION}")
        return 0
    status: int = import_module(f"batchyard.slurm.{COMMANDS[command]}").main(arguments)
    return status

"""The command of a job's task, which gives the script the surroundings that it would have under Slurm.

It starts once for every job, so it asks the server nothing and imports only the standard library.
"""

from batchyard.model.layout import PYTHON_TOOL

CLUSTER = "batchyard"
TASK_COMMAND = f"{PYTHON_TOOL} batchyard.slurm.wrapper.main"
# The job's SLURM_* variables once more, as JSON, because some programs delete those before they call `srun`.
ALLOCATION = "BATCHYARD_ALLOCATION"

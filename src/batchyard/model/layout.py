"""Where things lie under a node's root directory."""

ROOT = ""
SHARED = "shared"
STARTUP = "startup"
MOUNTS = "fsmounts"
VOLATILE = "volatile"
APPLICATIONS = "applications"
NODE_DIRECTORIES = (SHARED, STARTUP, MOUNTS, APPLICATIONS, VOLATILE, "workitems")
# Where that directory is on Azure's Linux nodes. Programs write it out in the options of their containers.
AZURE_ROOT = "/mnt/batch/tasks"

# Inside a task's directory.
WORKING = "wd"
CERTIFICATES = "certs"
STDOUT = "stdout.txt"
STDERR = "stderr.txt"

# Runs a module with the machine's own Batchyard. A task whose command starts with it finds it on its PATH.
PYTHON_TOOL = "batchyard-python"


def guest_directory(owner: int) -> str:
    """In place of the shared one, for a user whose tasks run as another account than the pool's."""
    return f"guests/{owner}"


def job_directory(job_id: str) -> str:
    """A schedule's job has a colon in its id, which no directory on PATH may have."""
    return f"workitems/{job_id.replace(':', '/')}"


def task_directory(job_id: str, task_id: str) -> str:
    return f"{job_directory(job_id)}/{task_id}" if ":" in job_id else f"{job_directory(job_id)}/job-1/{task_id}"


def member_directory(job_id: str, task_id: str, rank: int) -> str:
    return f"{task_directory(job_id, task_id)}/{rank}"


def coordinator_directory(job_id: str, task_id: str) -> str:
    """It lies on the node of member 0."""
    return f"{task_directory(job_id, task_id)}/coordinator"

"""The command `sbatch`."""

import os
import time

from batchyard.client.errors import ClientError, is_outage
from batchyard.client.light import OWN_ROUTES, connect
from batchyard.slurm.errors import SlurmError, say
from batchyard.slurm.main import VERSION
from batchyard.slurm.options import parser
from batchyard.slurm.submit import script as scripts
from batchyard.slurm.submit import submission

_LONGEST_PAUSE = 2.0


def main(arguments: list[str]) -> int:
    typed, words = parser.parse("sbatch", arguments)
    if "help" in typed or "version" in typed:
        print(parser.help_text("sbatch", "[SCRIPT [ARGUMENT...]]") if "help" in typed else f"slurm {VERSION}")
        return 0
    if "wrap" in typed and words:
        raise SlurmError(f"--wrap takes the place of a script, but '{words[0]}' follows. Quote the whole command")
    if words[:1] == [":"]:
        raise SlurmError("Batchyard does not serve heterogeneous jobs. Use a gang with several roles in a job file")
    from_variables = parser.from_variables("sbatch", os.environ)
    warnings: list[str] = []
    if "wrap" in typed:
        script, directives = scripts.wrapped(typed["wrap"]), {}
    else:
        script = scripts.read(words)
        ignore_others = "ignore-pbs" in typed or "ignore-pbs" in from_variables
        directives = scripts.directives(script.text, warnings.append, ignore_others=ignore_others)
    given = parser.merge(directives, from_variables, typed)
    if str(given.get("mail-type", "NONE")).upper() != "NONE":
        warnings.append("Batchyard sends no mail, so --mail-type has no effect")
    if "ntasks" in given and given["ntasks"] < given.get("nodes", (1,))[0]:
        warnings.append(f"the job gets one node for each task, which is {given['ntasks']} and fewer than --nodes")
    for warning in () if "quiet" in given else warnings:
        say("sbatch", f"warning: {warning}")

    with connect(resume="test-only" not in given) as client:
        if "test-only" in given:
            pool = submission.request(client, given, script)["job"]["poolInfo"]["poolId"]
            say("sbatch", f"the job would be submitted to the partition {pool}")
            return 0
        job_id = submission.submit(client, given, script)
    if "quiet" not in given:
        print(job_id if "parsable" in given else f"Submitted batch job {job_id}", flush=True)
    return _wait(job_id) if "wait" in given else 0


def _wait(job_id: str) -> int:
    """Through restarts of the server, which may come back at another address."""
    while True:
        try:
            return _exit_status(job_id)
        except ClientError as error:
            # A server that has been named by its variables is refused in other words while it is away.
            if not (is_outage(error) or (isinstance(error.__context__, ClientError) and is_outage(error.__context__))):
                raise
            time.sleep(_LONGEST_PAUSE)


def _exit_status(job_id: str) -> int:
    """The highest of an array's. A script that did not exit by itself counts as 1."""
    pause = 0.02
    with connect() as client:
        while True:
            jobs = list(client.items(f"{OWN_ROUTES}/queue", {"ids": job_id, "tasks": "none"}))
            if not jobs or jobs[0]["state"] == "completed":
                break
            time.sleep(pause := min(pause * 1.3, _LONGEST_PAUSE))
        tasks = [task for job in client.items(f"{OWN_ROUTES}/queue", {"ids": job_id}) for task in job["tasks"]]
    if not tasks:
        raise SlurmError(f"the job {job_id} has been deleted")
    return max(map(_status_of, tasks))


def _status_of(task: submission.Json) -> int:
    if task["result"] == "succeeded":
        return 0
    failure = task["failure"] or {}
    has_exited = task["result"] == "failed" and not failure.get("signal") and failure.get("code") != "OutOfMemory"
    return max(task["exitCode"] or 1, 1) if has_exited else 1

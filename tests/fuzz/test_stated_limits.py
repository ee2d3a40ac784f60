"""Each number in docs/reference/limits.md is the code's own."""

import re
from bisect import bisect_left
from pathlib import Path
from typing import get_type_hints

from batchyard.agent.launch import run
from batchyard.agent.requests import terminals
from batchyard.agent.stacks import py_spy, sampler
from batchyard.api.batch import tasks
from batchyard.api.blob import listing, uploads, xml
from batchyard.api.blob.blobs import LARGEST_MD5_RANGE
from batchyard.api.http import lists, request
from batchyard.api.native.jobs import MOST_FAILURES_READ
from batchyard.autoscale import interpreter
from batchyard.autoscale import parser as formulas
from batchyard.cli.files import file_selection, ignore_patterns
from batchyard.cli.jobfile import axes, document, rows, templates
from batchyard.core.account import quotas
from batchyard.core.explain import causes, explain
from batchyard.core.pools import logins
from batchyard.host import gpus
from batchyard.intercept import proxy
from batchyard.model import blobs, ledger, sweep_values
from batchyard.model.errors import PropertyError
from batchyard.model.protocol.directories import LARGEST_DELIVERY
from batchyard.model.protocol.readings import MOST_INTERVALS
from batchyard.model.resources import WHOLE_GPU
from batchyard.model.sizes import MIB
from batchyard.model.specs import amounts, fields, files, gangs, jobs, pools, runs, schedules, submissions
from batchyard.model.specs.tasks import LONGEST_DEPENDENCY_LIST, TaskSpec
from batchyard.model.specs.terminals import TerminalSettings
from batchyard.model.specs.users import MOST_USERS, UserSpec
from batchyard.model.specs.wire import decode
from batchyard.odata import parser as filters
from batchyard.server.http import heads
from batchyard.service.users import MOST_BYTES_HASHED, MOST_REQUESTS
from batchyard.service.workers import mounts
from batchyard.slurm.options import layout, values
from batchyard.slurm.query import columns, scontrol
from batchyard.slurm.submit import script, submission
from batchyard.slurm.wrapper import hostlist
from batchyard.store.queries import job_search
from batchyard.training import barrier_status
from batchyard.transfer import archives
from batchyard.web.views import job_list, outputs, searches, task_table

PAGE = Path(__file__).parents[2] / "docs/reference/limits.md"
UNITS = {"M": 1024**2, "T": 1024**4, "MiB": 1024**2, "GiB": 1024**3, "minutes": 60, "hours": 3600}


def stated():
    table = re.findall(r"^\| (?!Item)(.+?) \| (.+?) \|", PAGE.read_text(), re.MULTILINE)
    numbers = {item: re.findall(r"(?<![\w-])(-?\d[\d,]*) ?(\w*)", limit) for item, limit in table}
    return {
        item: [int(n.replace(",", "")) * UNITS.get(unit, 1) for n, unit in found] for item, found in numbers.items()
    }


def accepts(spec, field, value):
    try:
        decode(get_type_hints(spec, include_extras=True)[field], value)
    except PropertyError:
        return False
    return True


def most(spec, field, make, least=1):
    """For a limit that stands in a field's annotation."""
    return least - 1 + bisect_left(range(least, 2**20), True, key=lambda size: not accepts(spec, field, make(size)))


def least_seconds(spec, field):
    return next(size for size in range(3600) if accepts(spec, field, seconds(size)))


def seconds(size):
    return f"PT{size}S"


def text(size):
    return "x" * size


def test_the_page_states_the_limits_of_the_code():
    (long_text,) = {most(TaskSpec, "display_name", text), most(jobs.JobTermination, "terminate_reason", text)}
    interval = (pools.PoolSpec, "auto_scale_evaluation_interval")
    assert stated() == {
        "Request body": [request.LARGEST_BODY],
        "Tasks in one bulk add": [tasks.MOST_TASKS_AT_ONCE],
        "Tasks in one submission": [submissions.MOST_COPIES, submissions.MOST_BYTES_COPIED],
        "Path and query": [heads.LONGEST_ADDRESS],
        "Request line and headers": [heads.LARGEST_HEAD],
        "`$filter`": [filters.LONGEST_FILTER, filters.DEEPEST_NESTING],
        "`maxresults`": [lists.MOST_RESULTS],
        "`newest` in a list of jobs": [lists.MOST_RESULTS],
        "A user's name": [most(UserSpec, "name", text)],
        "Request line and headers, to the proxy of `intercept`": [proxy.LARGEST_HEAD],
        "Periods in one report of `usage`": [ledger.MOST_PERIODS],
        "Nesting in a recorded setting": [fields._DEEPEST_NESTING],
        "Users": [MOST_USERS],
        "A user's pools": [quotas.MOST_POOLS],
        "Nodes in a user's pools": [quotas.MOST_NODES],
        "A user's schedules": [quotas.MOST_SCHEDULES],
        "A user's requests under way": [MOST_REQUESTS],
        "What is signed, times the keys tried": [MOST_BYTES_HASHED],
        "Ids": [most(TaskSpec, "id", text)],
        "`displayName`, `terminateReason`": [long_text],
        "`commandLine`": [fields.LONGEST_COMMAND_LINE],
        "`dependsOn.taskIds`": [LONGEST_DEPENDENCY_LIST],
        "Members of a gang, `numberOfInstances`": [gangs.MOST_MEMBERS],
        "Roles of a gang": [gangs.MOST_ROLES],
        "Barriers on a try's record": [barrier_status._MOST_BARRIERS, barrier_status._LONGEST_TITLE],
        "Stacks": [sampler.MOST_PROCESSES, py_spy._MOST_FRAMES],
        "`memory`": [MIB, amounts._MOST_MEMORY],
        "`gpus`": [amounts._MOST_GPUS, WHOLE_GPU],
        "`priority`": [-most(jobs.JobSpec, "priority", int.__neg__), most(jobs.JobSpec, "priority", int)],
        "A release task's `maxWallClockTime`": [most(jobs.ReleaseTask, "max_wall_clock_time", seconds)],
        "A schedule's `recurrenceInterval`": [least_seconds(schedules.Timetable, "recurrence_interval")],
        "`applicationPackageReferences`": [
            most(TaskSpec, "application_package_references", lambda size: [{"applicationId": "a"}] * min(size, 999))
        ],
        "Terminals of a task": [terminals.MOST_PER_TASK],
        "A terminal's lease": [most(TerminalSettings, "lease_seconds", int)],
        "GPUs of a machine": [gpus._MOST_GPUS],
        "A try's chart": [MOST_INTERVALS],
        "Standard error kept for `why`": [run._TAIL_BYTES],
        "Parents that `why` follows from a task": [explain._LONGEST_CHAIN],
        "Failures that `why` groups": [MOST_FAILURES_READ, causes.MOST_CAUSES],
        "A search of a log in the dashboard": [outputs._LONGEST_SEARCH, outputs._MOST_MATCHES],
        "Each of a pool's two targets": [pools.MOST_NODES],
        "`taskSlotsPerNode`": [pools.MOST_SLOTS],
        "Nodes in one removal": [most(pools.NodeRemoval, "node_list", lambda size: ["a"] * min(size, 9999))],
        "Mounts of a pool": [mounts.MOST_MOUNTS],
        "Users of a node": [logins._MOST_USERS],
        "`resizeTimeout`": [least_seconds(pools.Resize, "resize_timeout")],
        "`autoScaleEvaluationInterval`": [least_seconds(*interval), most(*interval, seconds)],
        "An autoscale formula": [formulas.LONGEST_FORMULA, formulas.MOST_STATEMENTS, formulas.DEEPEST_NESTING],
        "Work of one evaluation": [interpreter.MOST_ELEMENTS],
        "A search": [searches.MOST_WORDS, searches.LONGEST_SEARCH],
        "Jobs searched by state": [job_list.MOST_JUDGED],
        "A job file's commands that are searched": [sweep_values.MOST_COMMANDS, sweep_values.LONGEST_COMMAND],
        "Tasks whose commands stand for any other job": [job_search.TASKS_SEARCHED],
        "Tasks searched or sorted at once": [task_table.MOST_SCANNED],
        "Columns of a sweep's values": [task_table.MOST_COLUMNS],
        "A batch script": [script.LARGEST_SCRIPT],
        "The options of `sbatch`": [submission.LARGEST_RECORD],
        "An array of `sbatch`": [values.MOST_ELEMENTS, values.LARGEST_INDEX],
        "Nodes of a job of `sbatch`": [layout.MOST_NODES],
        "A list of hosts": [hostlist.MOST_HOSTS, hostlist.LONGEST_HOST],
        "The `#SBATCH` lines of a script": [script.LONGEST_DIRECTIVES],
        "`--chdir`, `--output`, `--error`, `--input`": [values.LONGEST_PATH],
        "Indexes that an array's ranges name, with repeats": [values.MOST_MENTIONS],
        "Tasks of a job or a step on one node": [layout.MOST_TASKS_PER_NODE],
        "A file of hosts for `scontrol show hostlist`": [scontrol.LARGEST_HOST_FILE],
        "Fields in a format or an order": [columns.MOST_COLUMNS],
        "A job file": [document.LARGEST_FILE, document.LARGEST_YAML],
        "A sweep": [axes.MOST_TASKS],
        "A file of rows": [rows.LARGEST_FILE, rows.MOST_ROWS, rows.MOST_COLUMNS],
        "A line in a file of rows": [rows.LONGEST_LINE],
        "A value in a file of rows": [rows.LONGEST_CELL],
        "Places for values in one command": [templates.MOST_PLACEHOLDERS],
        "`after` and `afterAny`": [most(runs.RunSettings, "after", lambda size: [{"jobId": "a"}] * min(size, 1999))],
        "`sizes` in a check of a submitter": [most(runs.SubmitterClaim, "sizes", lambda size: [{}] * min(size, 999))],
        "`outputs`": [
            most(runs.RunSettings, "outputs", lambda size: ["a"] * min(size, 999)),
            most(runs.RunSettings, "outputs", lambda size: [text(size)]),
        ],
        "`grace`": [most(runs.RunSettings, "grace_period", seconds)],
        "`notify`": [most(runs.JobSecrets, "notify_url", text)],
        "Nesting in a job file": [document._DEEPEST_NESTING],
        "What aliases expand to": [document._MOST_FROM_ALIASES],
        "A container's name": [most(files.ResourceFile, "auto_storage_container_name", text)],
        "A stored file's name": [blobs._LONGEST_NAME, blobs._MOST_PARTS, blobs._LONGEST_PART],
        "A package's entries": [archives.MOST_ENTRIES, archives.LARGEST_DIRECTORY],
        "A package, unpacked": [archives.MOST_BYTES, archives.ANY_RATIO_BYTES, archives.LARGEST_RATIO],
        "Metadata of a blob or a container": [blobs.LARGEST_METADATA],
        "A blob's content type, and each other property": [blobs.LONGEST_PROPERTY],
        "Blocks in a blob": [xml.MOST_BLOCKS, uploads.LARGEST_BLOCK_LIST],
        "A block's id": [uploads.LONGEST_BLOCK_ID],
        "A range whose MD5 is asked for": [LARGEST_MD5_RANGE],
        "A page of containers or blobs": [listing.LARGEST_PAGE],
        "An ignore file": [ignore_patterns.LARGEST_FILE, ignore_patterns.MOST_LINES, ignore_patterns.LONGEST_LINE],
        "The list of a task's outputs, or of a directory that moves": [LARGEST_DELIVERY],
        "A shipped folder": list(file_selection.LARGEST),
    }

"""Finds jobs by their words, owner and time, newest first."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

from msgspec.json import Decoder

from batchyard.model.records import ADMIN, JobRecord
from batchyard.model.sweep_values import COMMANDS_ITEM, LONGEST_COMMAND
from batchyard.model.times import UNLIMITED, Instant
from batchyard.store.queries.text_search import Parameters, commands_of
from batchyard.store.queries.view import View

# How many of a job's tasks stand for it, if it does not list its commands.
TASKS_SEARCHED = 10

# As in the index completed_jobs_by_owner.
OWNER = f"coalesce(json_extract(jobs.record, '$.owner'), {ADMIN})"
IS_COMPLETED = "json_extract(record, '$.state') = 'completed'"

_LONGEST_TEXT_KEPT = 4096
_DISPLAY_NAME = "json_extract(record, '$.spec.displayName')"
_SLURM_ITEM = "batchyard.slurm"
# As in the index jobs_by_end.
_END = "coalesce(json_extract(record, '$.end_time'), 9223372036854775807)"
_COMPLETED_JOBS = "SELECT jobs FROM totals WHERE pool = '*' AND owner = :owner"
_decode = Decoder(JobRecord).decode


@dataclass(frozen=True, kw_only=True)
class JobSearch:
    # The user whose jobs' names and commands may be searched. None for everyone's.
    reader: int | None
    # Each must be in the job's id, name or commands, or be its owner's name.
    words: Sequence[str] = ()
    # The users' ids by their names. Empty for a person alone.
    users: Sequence[tuple[str, int]] = ()
    owners: Sequence[int] | None = None
    # The job must have been under way at some time between these.
    since: Instant | None = None
    until: Instant | None = None
    is_unfinished: bool = False


def keys(view: View, search: JobSearch) -> list[int]:
    values = Parameters()
    found = view.rows(f"SELECT key FROM jobs WHERE {_condition(search, values)}", values)
    return sorted((key for (key,) in found), reverse=True)


def page(view: View, search: JobSearch, skip: int, limit: int, before: int = UNLIMITED) -> tuple[int, list[JobRecord]]:
    """How many jobs there are, and some of those whose keys are below `before`."""
    if search.words or search.is_unfinished or (search.since, search.until) != (None, None):
        found = keys(view, search)
        total = len(found)
    elif search.owners is None:
        [(total,)] = view.rows("SELECT count(*) FROM jobs", {})
        found = _newest(view, "TRUE", {"before": before, "limit": skip + limit})
    else:
        found = keys(view, replace(search, is_unfinished=True))
        total = len(found)
        for owner in search.owners:
            values = {"owner": owner, "before": before, "limit": skip + limit}
            total += sum(jobs for (jobs,) in view.rows(_COMPLETED_JOBS, values))
            found += _newest(view, f"{IS_COMPLETED} AND {OWNER} = :owner", values)
    return total, records(view, sorted((key for key in found if key < before), reverse=True)[skip : skip + limit])


def _newest(view: View, condition: str, values: dict[str, int]) -> list[int]:
    sql = f"SELECT key FROM jobs WHERE {condition} AND key < :before ORDER BY key DESC LIMIT :limit"
    return [key for (key,) in view.rows(sql, values)]


def records(view: View, keys: Sequence[int]) -> list[JobRecord]:
    sql = "SELECT record FROM jobs WHERE key IN (SELECT value FROM json_each(:keys)) ORDER BY key DESC"
    return [_decode(record) for (record,) in view.rows(sql, {"keys": str(list(keys))})]


def commands(view: View, jobs: Sequence[JobRecord]) -> dict[int, str]:
    """The first command of each job that has one, by the job's key."""
    # The path of a script of `sbatch` need not be UTF-8.
    command = f"CAST({_commands(tasks=1)} AS BLOB)"
    sql = f"SELECT key, {command} FROM jobs WHERE key IN (SELECT value FROM json_each(:keys))"
    rows = view.rows(sql, {"keys": str([job.key for job in jobs])})
    return {key: text.decode(errors="replace").strip()[:LONGEST_COMMAND] for key, text in rows if text}


def keeping_text() -> str:
    """The statement that spares searches the reading of the completed job whose key it is given."""
    text = f"coalesce({_DISPLAY_NAME}, '') || char(10) || coalesce({_commands(TASKS_SEARCHED)}, '')"
    return f"""
        INSERT INTO job_texts SELECT key, {text} AS text FROM jobs
        WHERE key = ? AND length(CAST(text AS BLOB)) <= {_LONGEST_TEXT_KEPT}
    """


def _commands(tasks: int) -> str:
    """A job of `sbatch` has its script's path, as its tasks run only a wrapper. Any client may write metadata."""
    return f"""coalesce(
        (
            SELECT CASE WHEN name = '{COMMANDS_ITEM}' THEN text ELSE coalesce(json_extract(text, '$.command'), '') END
            FROM (
                SELECT json_extract(value, '$.name') AS name, json_extract(value, '$.value') AS text
                FROM json_each(jobs.record, '$.spec.metadata')
            ) WHERE name = '{COMMANDS_ITEM}' OR (name = '{_SLURM_ITEM}' AND json_valid(text))
        ) || '',
        json_extract(jobs.record, '$.spec.jobManagerTask.commandLine'),
        (SELECT group_concat({commands_of("spec")}, char(10)) {_first_specs(tasks)})
    )"""


def _first_specs(tasks: int) -> str:
    keys = f"SELECT key FROM tasks WHERE job = jobs.key ORDER BY name LIMIT {tasks}"
    return f"FROM ({keys}) AS first CROSS JOIN task_specs WHERE task_specs.key = first.key"


def _condition(search: JobSearch, values: Parameters) -> str:
    terms = []
    if search.since is not None:
        terms.append(f"{_END} >= {values.add(search.since)}")
    if search.until is not None:
        terms.append(f"json_extract(record, '$.created') < {values.add(search.until)}")
    if search.owners is not None:
        terms.append(_owned_by(search.owners, values))
    if search.is_unfinished:
        terms.append("json_extract(record, '$.state') != 'completed'")
    terms += (_has_word(search, word, values) for word in search.words)
    return " AND ".join(terms) or "TRUE"


def _has_word(search: JobSearch, word: str, values: Parameters) -> str:
    public = [values.contains("name", word)]
    if named := [user for name, user in search.users if name == word.lower()]:
        public.append(_owned_by(named, values))
    texts = (_DISPLAY_NAME, _commands(TASKS_SEARCHED))
    private = " OR ".join(values.contains(text, word) for text in texts)
    # Most jobs are ruled out before any JSON is parsed. The record of `sbatch` escapes all but ASCII.
    if word.isascii():
        in_tasks = f"EXISTS (SELECT 1 {_first_specs(TASKS_SEARCHED)} AND {values.may_contain('spec', word)})"
        private = f"({values.may_contain('record', word)} OR {in_tasks}) AND ({private})"
    private = f"coalesce((SELECT {values.contains('text', word)} FROM job_texts WHERE job = jobs.key), {private})"
    may_read = "TRUE" if search.reader is None else _owned_by([search.reader], values)
    return f"({' OR '.join(public)} OR ({private} AND {may_read}))"


def _owned_by(users: Sequence[int], values: Parameters) -> str:
    return f"{OWNER} IN ({', '.join(map(values.add, users))})"

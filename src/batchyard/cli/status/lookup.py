"""Fetches what the user names, and offers the nearest id when there is no such thing."""

import difflib
import re
from itertools import islice

from batchyard.cli.errors import CommandError, InputError
from batchyard.cli.output.display import Json
from batchyard.cli.status import owners
from batchyard.cli.status.origin import Origin
from batchyard.cli.status.queries import WITH_STATUS
from batchyard.client.errors import ignoring
from batchyard.client.http import OWN_ROUTES, Client, route
from batchyard.model.times import parse_instant

_ID = re.compile(r"[A-Za-z0-9_:-]{1,200}")
_ELEMENT = re.compile(r"([0-9]{1,18})(?:_([0-9]{1,9}))?")
_PAGE = 1000
_MOST_RUNNING_NAMED = 5
# The number that `run` adds to a long id takes the place of its end.
_KEPT_OF_AN_ID = 56


def job(client: Client, name: str) -> Json:
    """One that the caller may read and change."""
    found = any_job(client, name)
    if "owner" not in found or (me := owners.caller(client)).name == found["owner"]:
        return found
    own = [] if "/" in name else namesakes(client, found["id"], me.name)
    advice = f". Your latest job of that name is {own[-1]['id']}" if own else ""
    if not me.is_admin:
        raise owners.refusal("job", found, "read or change", advice)
    if own:
        # Nothing else would keep an administrator who means their own job from cancelling a colleague's.
        theirs = f"{owners.plain_name(found['owner'])}/{found['id']}"
        raise InputError(f"job {found['id']} is {found['owner']}'s{advice}. For theirs, write {theirs}")
    return found


def any_job(client: Client, name: str) -> Json:
    """By its id, or as OWNER/ID. Of someone else's job, the server may show only what everyone sees."""
    owner, slash, job_id = name.partition("/")
    if slash and _ID.fullmatch(job_id):
        with ignoring("JobNotFound"):
            found: Json = client.get(route("jobs", job_id), WITH_STATUS)
            if "owner" in found:
                if owners.plain_name(found["owner"]) != owner.lower():
                    raise CommandError(f"job {found['id']} is {found['owner']}'s, not {owner}'s")
                return found
    return _find(client, route("jobs"), name, "job", "", "jobs")


def resolve(client: Client, name: str, tasks: list[str]) -> tuple[str, list[str]]:
    """Turns an id that `squeue` shows for an array's element, 12_3 or its own number, into its job and task."""
    if not (match := _ELEMENT.fullmatch(name)):
        return name, tasks
    with ignoring("JobNotFound"):
        client.get(route("jobs", name), {"$select": "id"})
        return name, tasks
    number, index = int(match[1]), match[2]
    for array in client.items(f"{OWN_ROUTES}/queue", {"ids": str(number)}):
        if index is None:
            index = next((each["id"] for each in array["tasks"] if each["number"] == number), None)
        elif array["number"] != number:
            continue
        if index is None:
            continue
        if tasks:
            raise InputError(f"{name} is a task already. Name the job once and then its tasks: {array['id']} {index}")
        return array["id"], [index]
    return name, tasks


def resolve_one(client: Client, name: str, task_id: str | None) -> tuple[str, str | None]:
    name, tasks = resolve(client, name, [] if task_id is None else [task_id])
    return name, tasks[0] if tasks else None


def namesakes(client: Client, name: str, owner: str | None) -> list[Json]:
    """The jobs of one owner for which `run` was given the name, oldest first."""
    query = {"$filter": f"startswith(id, '{name[:_KEPT_OF_AN_ID]}')", "$select": "id,creationTime,metadata,owner"}
    found = (
        each
        for each in client.items("/jobs", query)
        if each.get("owner") == owner and (origin := Origin.of(each)) and origin.name.lower() == name.lower()
    )
    return sorted(found, key=lambda each: parse_instant(each["creationTime"]))


def pool(client: Client, pool_id: str) -> Json:
    return _find(client, route("pools"), pool_id, "pool", "", "pools")


def pool_to_change(client: Client, pool_id: str) -> Json:
    found = pool(client, pool_id)
    if owners.other_owner(client, found) and not owners.caller(client).is_admin:
        raise owners.refusal("pool", found, "change")
    return found


def task(client: Client, job_id: str, task_id: str) -> Json:
    return _find(client, route("jobs", job_id, "tasks"), task_id, "task", f" in job {job_id}", f"tasks {job_id}")


def node(client: Client, pool_id: str, node_id: str) -> Json:
    return _find(client, route("pools", pool_id, "nodes"), node_id, "node", f" in pool {pool_id}", f"nodes {pool_id}")


def machine(client: Client, host: str) -> Json:
    """By its host name, or by its own name, which tells apart machines that have one host name."""
    known = list(client.items(f"{OWN_ROUTES}/machines"))
    found: list[Json] = [each for each in known if host in (each["hostname"], each["machine"])]
    if len(found) > 1:
        names = ", ".join(each["machine"] or each["address"] for each in found)
        raise CommandError(f"several machines have the host name {host!r}, so name one: {names}")
    if not found:
        match = nearest(host, [each["hostname"] for each in known])
        advice = f"the nearest is {match}" if match else "`batchyard machines` lists them"
        raise CommandError(f"the machine does not exist: {host!r}; {advice}")
    return found[0]


def ids(client: Client, path: str, prefix: str) -> list[str]:
    """At most one page of the ids in a list that start with the prefix, in any letter case."""
    if prefix and not _ID.fullmatch(prefix):
        return []
    query = {"$select": "id"}
    # Nodes cannot be filtered by id.
    if prefix and not path.endswith("/nodes"):
        query["$filter"] = f"startswith(id, '{prefix}')"
    found = (item["id"] for item in client.items(path, query))
    return list(islice((name for name in found if name.lower().startswith(prefix.lower())), _PAGE))


def nearest(wanted: str, known: list[str]) -> str | None:
    spellings = {name.lower(): name for name in known}
    wanted = wanted.lower()
    # People leave out the generated part of an id, and the zeros that pad a number.
    same = [name for name in spellings if _unpadded(name) == _unpadded(wanted)]
    longer = [name for name in spellings if wanted and wanted in name]
    matches = same or difflib.get_close_matches(wanted, spellings, 1) or longer
    return spellings[matches[0]] if matches else None


def _find(client: Client, path: str, wanted: str, noun: str, place: str, listing: str) -> Json:
    if _ID.fullmatch(wanted):
        with ignoring(f"{noun.title()}NotFound"):
            item: Json = client.get(path + route(wanted), {} if noun == "pool" else WITH_STATUS)
            return item
    # A long list is not read whole, but a page of it at each of a few lengths of common prefix,
    # and where the id would be if its number were padded.
    prefixes = {wanted[:length] for length in (0, len(wanted) // 2, -2, -1, len(wanted))}
    prefixes |= {re.sub(r"[0-9]+$", "0" * zeros + r"\g<0>", wanted) for zeros in (1, 2, 3)}
    match = nearest(wanted, [name for prefix in sorted(prefixes) for name in ids(client, path, prefix)])
    advice = f"the nearest is {match}" if match else f"`batchyard {listing}` lists them"
    raise CommandError(f"the {noun} does not exist{place}: {wanted!r}; {advice}")


def _unpadded(name: str) -> str:
    return re.sub(r"(?<![0-9])0+(?=[0-9])", "", name)


def running_task(client: Client, job_id: str, task_id: str | None, why: str) -> str:
    """The id of the task that is named, or else of the only one that runs. `why` is the command to suggest."""
    if task_id is not None:
        return str(task(client, job_id, task_id)["id"])
    found = client.items(route("jobs", job_id, "tasks"), {"$filter": "state eq 'running'", "$select": "id"})
    running: list[str] = [each["id"] for each in islice(found, _MOST_RUNNING_NAMED + 1)]
    if not running:
        raise CommandError(f"no task of job {job_id} is running; `{why}` says why")
    if len(running) > 1:
        named = ", ".join(running[:_MOST_RUNNING_NAMED]) + ", ..." * (len(running) > _MOST_RUNNING_NAMED)
        raise InputError(f"several tasks of job {job_id} are running, so name one: {named}")
    return running[0]

"""Paging, $select and $filter over HTTP. tests/odata holds each property and operator against the store."""

from urllib.parse import parse_qsl, urlsplit

import pytest

from tests.support.waiting import wait_for

JOB_NODES = "jobpreparationandreleasetaskstatus"


def pages(api, path, query, key="id"):
    while True:
        page = api.read(path, query)
        yield [item[key] for item in page["value"]]
        if "odata.nextLink" not in page:
            return
        assert page["odata.nextLink"].startswith(f"{api.server.endpoint.rstrip('/')}{path}?")
        query = {"api-version": None} | dict(parse_qsl(urlsplit(page["odata.nextLink"]).query))


def add_tasks(api, job, ids, **fields):
    documents = [{"id": task_id, "commandLine": "true", **fields} for task_id in ids]
    assert api.request("POST", f"{job}/addtaskcollection", {"value": documents}).status == 200


def test_links_carry_the_options_and_end_with_the_last_item(api, job):
    add_tasks(api, job, ["d", "C", "x", "a", "B"])
    query = {"MaxResults": "2", "$filter": "id ne 'x' and id ne '&+%'", "$select": "id"}
    assert list(pages(api, f"{job}/tasks", query)) == [["a", "B"], ["C", "d"]]


def test_changes_between_pages_neither_skip_nor_repeat_the_other_items(api, job):
    add_tasks(api, job, "bcde")
    listing = pages(api, f"{job}/tasks", {"maxresults": "2"})
    assert next(listing) == ["b", "c"]
    for task in "bc":
        api.request("DELETE", f"{job}/tasks/{task}")
    add_tasks(api, job, "a")
    assert list(listing) == [["d", "e"]]


@pytest.mark.parametrize("query", [{}, {"maxresults": "5000"}], ids=str)
def test_a_page_holds_a_thousand_items_at_most(api, job, query):
    for first in range(0, 1100, 100):
        add_tasks(api, job, map(str, range(first, first + 100)))
    assert [len(page) for page in pages(api, f"{job}/tasks", query)] == [1000, 100]


def test_a_page_of_very_large_items_ends_early(api, job):
    for task in "abcdefg":
        add_tasks(api, job, task, environmentSettings=[{"name": "A", "value": "x" * 900_000}])
    assert list(pages(api, f"{job}/tasks", {"$select": "id"})) == [list("abcde"), list("fg")]


def test_nodes_and_their_statuses_are_paged(api, finished):
    one_by_one = [[node] for node in finished.nodes]
    assert list(pages(api, f"{finished.pool}/nodes", {"maxresults": "1"})) == one_by_one
    assert list(pages(api, f"{finished.job}/{JOB_NODES}", {"maxresults": "1"}, "nodeId")) == one_by_one


def test_node_counts_come_ten_pools_at_a_time(api, unique_id):
    names = sorted(unique_id() for _ in range(11))
    pools = [api.create("/pools", id=name) for name in names]
    query = {"$filter": " or ".join(f"poolId eq '{name}'" for name in names)}
    assert list(pages(api, "/nodecounts", query, "poolId")) == [names[:10], names[10:]]
    for pool in pools:
        api.request("DELETE", pool)


def test_a_new_job_does_not_inherit_the_tasks_of_a_deleted_namesake(api, job):
    add_tasks(api, job, "ab")
    spec = api.read(job)
    api.request("DELETE", job)
    wait_for(lambda: api.get(job).status == 404)
    api.create("/jobs", **spec)
    assert api.listed(f"{job}/tasks") == []
    assert api.get(f"{job}/tasks/a").status == 404


def test_select_gives_only_the_named_properties(api, finished):
    node, task = f"{finished.pool}/nodes/{finished.nodes[0]}", f"{finished.job}/tasks/good"
    for path in (finished.pool, finished.job, node, task):
        query = {"$select": "state, url"}
        assert set(api.read(path, query)) == {"odata.metadata", "state", "url"}
        assert {tuple(sorted(item)) for item in api.read(path.rpartition("/")[0], query)["value"]} == {("state", "url")}


def test_whatever_is_shown_can_be_selected(api, finished):
    for path in (f"{finished.pool}/nodes", f"{finished.job}/tasks", f"{finished.job}/{JOB_NODES}"):
        items = api.read(path)["value"]
        assert api.read(path, {"$select": ",".join(set().union(*items))})["value"] == items
    for path in (finished.pool, finished.job):
        item = api.read(path)
        assert api.read(path, {"$select": ",".join(set(item) - {"odata.metadata"})}) == item


def test_statistics_are_expanded_or_selected(api, job):
    assert set(api.read(job, {"$select": "id,stats"})) == {"odata.metadata", "id", "stats"}
    assert set(api.read(job, {"$expand": "stats"})) - set(api.read(job)) == {"stats"}


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("state eq 'Completed'", ["Bad", "good"]),
        ("state ne 'completed'", ["waiting"]),
        ("startswith(id,'bA') or id gt 'H'", ["Bad", "waiting"]),
        ("executionInfo/result eq 'failure' and executionInfo/exitCode eq 3", ["Bad"]),
        ("executionInfo/exitCode ne 0", ["Bad", "waiting"]),
        ("executionInfo/endTime gt datetime'2020-01-01'", ["Bad", "good"]),
        ("id eq 'x'' OR ''1''=''1'", []),
        ("id eq '''); DROP TABLE tasks; --'", []),
        ("startswith(id,'%') or startswith(id,'_') or startswith(id,'*')", []),
        ("id eq 'good\0'", []),
    ],
)
def test_tasks_are_filtered(api, finished, text, expected):
    assert api.listed(f"{finished.job}/tasks", {"$filter": text}) == expected


def test_every_other_list_is_filtered(api, finished):
    name, second = finished.name, finished.nodes[1]
    cases = [
        ("/pools", "id", f"id eq '{name.upper()}' and vmSize eq 'Local' and enableAutoScale eq false", [name]),
        ("/pools", "id", f"id eq '{name}' and allocationState eq 'resizing'", []),
        ("/nodecounts", "poolId", f"poolId eq '{name}'", [name]),
        ("/jobs", "id", f"executionInfo/poolId eq '{name}' and state eq 'completed'", [name]),
        (f"{finished.pool}/nodes", "id", "state eq 'idle' and startTaskInfo/result eq 'success'", finished.nodes),
        (f"{finished.pool}/nodes", "id", "state eq 'preempted'", []),
        (f"{finished.job}/{JOB_NODES}", "nodeId", f"nodeId eq '{second}'", [second]),
        (f"{finished.job}/{JOB_NODES}", "nodeId", "jobReleaseTaskExecutionInfo/exitCode ne 0", []),
    ]
    for path, key, text, expected in cases:
        assert api.listed(path, {"$filter": text}, key) == expected, text


def test_a_time_that_was_read_finds_its_item_again(api, finished):
    created = api.read(f"{finished.job}/tasks/good")["creationTime"]
    assert api.listed(f"{finished.job}/tasks", {"$filter": f"creationTime eq datetime'{created}'"}) == ["good"]

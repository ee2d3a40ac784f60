import shlex

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from batchyard.model.errors import PropertyError
from batchyard.model.specs.fields import LONGEST_COMMAND_LINE, split_command_line
from batchyard.model.specs.jobs import JobSpec
from batchyard.model.specs.pools import PoolSpec
from batchyard.model.specs.tasks import TaskSpec
from batchyard.model.specs.wire import decode
from tests.model.seeded import seeded


def read_task(**fields):
    return decode(TaskSpec, {"id": "t", "commandLine": "true", **fields})


def read_pool(**fields):
    return decode(PoolSpec, {"id": "p", **fields})


def read_job(**fields):
    return decode(JobSpec, {"id": "j", "poolInfo": {"poolId": "p"}, **fields})


def words_or_none(split, line):
    try:
        return split(line)
    except ValueError:
        return None


@pytest.mark.parametrize(
    ("line", "words"),
    [
        ("echo  $HOME\t* > out #1", ["echo", "$HOME", "*", ">", "out", "#1"]),
        ("sh -c 'a && \"b\"'", ["sh", "-c", 'a && "b"']),
        (r'say "it\"s" a\ b ""', ["say", 'it"s', "a b", ""]),
        ("no\u00a0break", ["no\u00a0break"]),
    ],
)
def test_a_command_line_is_split_and_nothing_is_expanded(line, words):
    assert split_command_line(line) == words


@settings(seeded, max_examples=500)
@given(st.text("ab$#'\"\\ \t\r\n\f\u00a0", max_size=12))
def test_splitting_agrees_with_shlex(line):
    assert words_or_none(split_command_line, line) == words_or_none(shlex.split, line)


@seeded
@given(st.lists(st.text()))
def test_quoted_words_come_back_unchanged(words):
    assert split_command_line(shlex.join(words)) == words


@pytest.mark.parametrize(
    ("line", "problem"),
    [
        (" \n", "names no program"),
        ("echo 'a", "no closing quotation"),
        ("echo a\\", "no escaped character"),
        pytest.param("x" * (LONGEST_COMMAND_LINE + 1), "must not exceed", id="too long"),
    ],
)
def test_a_command_line_that_cannot_run_is_refused(line, problem):
    with pytest.raises(PropertyError, match=f"commandLine: .*{problem}"):
        read_task(commandLine=line)


@pytest.mark.parametrize("text", ["a", "Mixed_case-09", "x" * 64])
def test_an_id_keeps_its_spelling(text):
    assert read_task(id=text).id == text


@pytest.mark.parametrize("text", ["", "x" * 65, "..", "a/b", "a b", "a\n", "é"])
def test_an_id_is_short_and_safe_as_a_directory_name(text):
    with pytest.raises(PropertyError, match="id: an id is"):
        read_task(id=text)


@pytest.mark.parametrize("name", ["", "A=B"])
def test_a_variables_name_must_be_one_that_a_process_can_hold(name):
    with pytest.raises(PropertyError, match=r"environmentSettings\[0\]\.name"):
        read_task(environmentSettings=[{"name": name}])


def test_a_range_of_numbers_includes_its_ends():
    assert [read_job(priority=end).priority for end in (-1000, 1000)] == [-1000, 1000]
    for beyond in (-1001, 1001):
        with pytest.raises(PropertyError, match="priority: must be from -1000 to 1000"):
            read_job(priority=beyond)


def test_a_duration_is_stored_in_its_normal_form():
    assert read_pool(resizeTimeout="PT300S").resize_timeout == "PT5M"


def test_a_duration_out_of_bounds_is_refused_with_the_bound():
    with pytest.raises(PropertyError, match="resizeTimeout: must be at least PT5M"):
        read_pool(resizeTimeout="PT299S")
    with pytest.raises(PropertyError, match="maxWallClockTime: must be at most PT15M"):
        read_job(jobReleaseTask={"commandLine": "true", "maxWallClockTime": "PT901S"})


def test_retention_may_be_zero_but_a_time_limit_may_not():
    assert read_task(constraints={"retentionTime": "P0D"}).constraints.retention_time == "PT0S"
    with pytest.raises(PropertyError, match="maxWallClockTime: must not be zero"):
        read_task(constraints={"maxWallClockTime": "P0D"})


def test_a_user_is_named_or_automatic_but_not_both():
    with pytest.raises(PropertyError, match=r"userIdentity\.username"):
        read_task(userIdentity={"username": "ada", "autoUser": {}})


def test_a_recorded_setting_loses_its_secrets_at_any_depth_and_keeps_the_rest():
    mount = {"share": {"accountName": "a", "AccountKey": "s", "others": [{"sasKey": "s", "path": "p"}], "unset": None}}
    user = {"name": "ada", "password": "s", "linuxUserConfiguration": {"uid": 7, "sshPrivateKey": "s"}}

    pool = read_pool(mountConfiguration=[mount], userAccounts=[user])

    assert pool.mount_configuration == ({"share": {"accountName": "a", "others": [{"path": "p"}]}},)
    assert pool.user_accounts == ({"name": "ada", "linuxUserConfiguration": {"uid": 7}},)


def test_a_recorded_setting_must_be_an_object_of_modest_depth():
    nested = {}
    for _ in range(40):
        nested = {"inner": nested}

    with pytest.raises(PropertyError, match="networkConfiguration: is nested more than"):
        read_pool(networkConfiguration=nested)
    with pytest.raises(PropertyError, match="networkConfiguration: expected an object"):
        read_pool(networkConfiguration="subnet")

import csv
import json
import time
from contextlib import closing
from datetime import datetime

import pytest

from batchyard.cli.account.periods import bounds
from batchyard.cli.errors import InputError
from batchyard.model.ledger import Charge
from batchyard.model.sizes import GIB
from batchyard.model.store import Changes
from batchyard.model.times import parse_instant
from batchyard.store.database import Database
from tests.api.raw import Api
from tests.support.server import ServerProcess

NOW = datetime.fromisoformat("2026-04-10T12:05Z")
ADA, BOB = 1, 2
CHARGES = [
    (ADA, "2020-01-31T22:00", "2020-02-01T04:00", 4000, 2 * GIB, 500),
    (BOB, "2020-02-10T00:00", "2020-02-11T00:00", 1000, 0, 0),
]


@pytest.fixture(autouse=True)
def zone():
    """Rules that need no time zone database. It is UTC unless a test says otherwise."""
    with pytest.MonkeyPatch.context() as patch:

        def choose(rule):
            patch.setenv("TZ", rule)
            time.tzset()

        choose("UTC0")
        yield choose
    time.tzset()


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    """Two users worked here long ago, and one has left."""
    with ServerProcess(tmp_path_factory.mktemp("ledger") / "data") as server:
        server.add_user("ada")
        server.add_user("bob")
        Api(server).request("DELETE", "/batchyard/v1/users/bob")
        server.stop()
        charges = [Charge(user, parse_instant(start), parse_instant(end), *held) for user, start, end, *held in CHARGES]
        with closing(Database(server.data / "batchyard.db")) as database:
            database.write(Changes(charges=charges))
            database.commit()
        yield server.start()


def in_words(*arguments):
    return [f"{bound:%m-%d %H:%M}" for bound in bounds(*arguments, NOW)]


def test_a_time_ago_and_now_are_widened_to_quarter_hours():
    assert in_words("7d", None, None) == ["04-03 12:00", "04-10 12:15"]


def test_days_follow_the_local_clock_when_it_changes(zone):
    zone("CET-1CEST,M3.5.0,M10.5.0/3")
    assert in_words("2026-03-28", "2026-03-29", "day") == ["03-27 23:00", "03-28 23:00", "03-29 22:00"]


def test_a_month_is_included_whole_and_weeks_start_on_monday(zone):
    zone("NPT-5:45")
    assert in_words("2026-02-12", "2026-02", "week") == ["02-11 18:15", "02-15 18:15", "02-22 18:15", "02-28 18:15"]


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        (("yesterday", None, None), "--since takes"),
        (("999999w", None, None), "--since takes"),
        (("7d", "2026-13", None), "--until takes"),
        (("7d", "9999-12-31", None), "--until takes"),
        (("2027-01", None, None), "not before now"),
        (("2020-01", None, "day"), "more than 1,000 days"),
    ],
)
def test_a_bad_period_is_refused_with_its_cause(arguments, cause):
    with pytest.raises(InputError, match=cause):
        bounds(*arguments, NOW)


@pytest.mark.slow
def test_work_is_split_between_periods_and_a_removed_user_is_still_listed(quick):
    lines = quick("usage", "--since", "2020-01", "--until", "2020-03", "--by", "month").stdout.splitlines()

    assert [
        (start[:10], end[:10], *map(float, hours), user)
        for start, end, *hours, user in csv.reader(lines, delimiter="\t")
    ] == [
        ("2020-01-01", "2020-02-01", 8, 4, 1, "ada"),
        ("2020-02-01", "2020-03-01", 24, 0, 0, "bob (removed)"),
        ("2020-02-01", "2020-03-01", 16, 8, 2, "ada"),
    ]


@pytest.mark.slow
def test_one_user_can_be_picked_and_a_wrong_name_is_refused(quick):
    (row,) = csv.DictReader(quick("usage", "--since", "2020-01", "--user", "Ada", "--csv").stdout.splitlines())

    assert (row["user"], float(row["core_hours"])) == ("ada", 24)
    assert json.loads(quick("usage", "--since", "2020-01", "--mine", "--json").stdout) == []
    assert "Nobody is named 'adda'" in quick("usage", "--user", "adda").stderr


@pytest.mark.slow
def test_a_terminal_gets_a_table_with_a_total(on_terminal):
    lines = on_terminal("usage", "--since", "2020-01", "--by", "month").replace("\x1b[1m", "").replace("\x1b[0m", "")

    assert [line.split() for line in lines.splitlines()[1:5]] == [
        ["2020-01", "ada", "8.00", "4.00", "1.00"],
        ["2020-02", "bob", "(removed)", "24.00", "0", "0"],
        ["2020-02", "ada", "16.00", "8.00", "2.00"],
        ["Total", "48.00", "12.00", "3.00"],
    ]


@pytest.mark.slow
@pytest.mark.parametrize(
    "text", ["2020-01-01", "2020-01-01,soon", "2020-01-02,2020-01-01", "2020-01-01,2020-01-01T00:05"]
)
def test_the_route_refuses_bad_bounds(server, text):
    assert Api(server).get("/batchyard/v1/usage/history", {"bounds": text}).status == 400

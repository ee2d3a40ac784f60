from datetime import UTC, datetime, timedelta

import pytest
from hypothesis import given
from hypothesis import strategies as st

from batchyard.model.times import (
    DAY,
    HOUR,
    MINUTE,
    SECOND,
    UNLIMITED,
    UNLIMITED_TEXT,
    after,
    describe_duration,
    etag,
    format_duration,
    format_http_date,
    format_instant,
    parse_duration,
    parse_instant,
)
from tests.model.seeded import seeded

EPOCH = datetime(1970, 1, 1, tzinfo=UTC)
NOON = 1_709_208_000 * SECOND  # 29 February 2024
instants = st.integers(-719_162 * DAY, 2_932_897 * DAY - 1)  # The years 1 to 9999


@pytest.mark.parametrize(
    ("text", "ticks"),
    [
        ("PT5M", 5 * MINUTE),
        ("PT05M00S", 5 * MINUTE),
        ("PT01H00M00S", HOUR),
        ("P1DT00H00M01.5S", DAY + 15_000_000),
        ("PT0S", 0),
        ("P0D", 0),
        ("P1W", 7 * DAY),
        ("P1M", 30 * DAY),
        ("P1Y", 365 * DAY),
        ("pt0,5h", 30 * MINUTE),
        ("PT0.0000001S", 1),
        (UNLIMITED_TEXT, UNLIMITED),
        pytest.param("P10675199DT2H48M5.477581S", UNLIMITED, id="no limit as azure-batch 14 rounds it"),
        ("P99999999999999999999Y", UNLIMITED),
    ],
)
def test_each_clients_spelling_of_a_duration_is_read(text, ticks):
    assert parse_duration(text) == ticks


@pytest.mark.parametrize("text", ["", "10", "5M", "-PT5M", "PT-5M", "P5S", "PT5M5H", "PT5M\n", "PT\u0665M", "01:00:00"])
def test_other_text_is_not_a_duration(text):
    with pytest.raises(ValueError, match="ISO 8601"):
        parse_duration(text)


@pytest.mark.parametrize("text", ["P", "p", "PT", "P1DT"])
def test_a_duration_that_lacks_an_amount_is_not_taken_for_zero(text):
    with pytest.raises(ValueError, match="PT0S for zero"):
        parse_duration(text)


@pytest.mark.parametrize(
    ("text", "normal"),
    [("P3Y6M4DT12H30M5S", "P1279DT12H30M5S"), ("PT90M", "PT1H30M"), ("P0D", "PT0S"), ("PT10.50S", "PT10.5S")],
)
def test_a_duration_is_written_in_batchs_normal_form(text, normal):
    assert format_duration(parse_duration(text)) == normal


def test_no_limit_is_written_as_batch_writes_it():
    assert format_duration(UNLIMITED) == UNLIMITED_TEXT


@seeded
@given(st.integers(0, UNLIMITED))
def test_a_duration_survives_being_written_and_read(ticks):
    assert parse_duration(format_duration(ticks)) == ticks


def test_a_deadline_saturates_at_never():
    assert after(NOON, "PT1M") == NOON + MINUTE
    assert after(NOON, UNLIMITED_TEXT) == UNLIMITED


@pytest.mark.parametrize(
    ("text", "instant"),
    [
        ("2024-02-29T12:00:00Z", NOON),
        ("2024-02-29T12:00:00.1234567Z", NOON + 1_234_567),
        ("2024-02-29T12:00:00.123Z", NOON + 1_230_000),
        ("2024-02-29T13:30:00+01:30", NOON),
        ("2024-02-29T12:00", NOON),
        ("2024-02-29", NOON - 12 * HOUR),
        ("Thu, 29 Feb 2024 12:00:00 GMT", NOON),
    ],
)
def test_each_spelling_of_an_instant_is_read(text, instant):
    assert parse_instant(text) == instant


@pytest.mark.parametrize(
    "text",
    ["", "noon", "2023-02-29", "Thu, 29 Feb 99999999999999999999 12:00:00 GMT", "29 Feb 2024 12:00 +9999", "\ud800"],
)
def test_other_text_is_not_an_instant(text):
    with pytest.raises(ValueError, match="ISO 8601 or RFC 1123"):
        parse_instant(text)


@seeded
@given(instants)
def test_an_instant_survives_being_written_and_read(instant):
    assert parse_instant(format_instant(instant)) == instant


@seeded
@given(st.datetimes(timezones=st.just(UTC)))
def test_instants_agree_with_the_standard_library(moment):
    instant = (moment - EPOCH) // timedelta(microseconds=1) * 10

    assert parse_instant(moment.isoformat()) == instant
    assert datetime.fromisoformat(format_instant(instant)) == moment


def test_an_instant_is_written_without_trailing_zeros():
    assert format_instant(NOON) == "2024-02-29T12:00:00Z"
    assert format_instant(NOON + SECOND // 2) == "2024-02-29T12:00:00.5Z"


def test_a_header_date_drops_the_fraction():
    assert format_http_date(NOON + SECOND - 1) == "Thu, 29 Feb 2024 12:00:00 GMT"


def test_an_etag_counts_ticks_since_the_year_one():
    assert etag(parse_instant("0001-01-01T00:00:00.0000255Z")) == "0xFF"
    assert etag(0) == "0x89F7FF5F7B58000"


@pytest.mark.parametrize("text", ["0001-01-01T00:00:00+14:00", "9999-12-31T23:59:59-14:00"])
def test_a_time_that_could_not_be_written_back_is_refused(text):
    with pytest.raises(ValueError, match="years 1 to 9999"):
        parse_instant(text)


@pytest.mark.parametrize(
    ("text", "words"),
    [("PT30S", "30 s"), ("PT0S", "0 s"), ("PT0.5S", "0.5 s"), ("PT90M", "1 h 30 min"), ("P1DT1S", "1 d 1 s")],
)
def test_a_duration_is_put_into_words(text, words):
    assert describe_duration(parse_duration(text)) == words

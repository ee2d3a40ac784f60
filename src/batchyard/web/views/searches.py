"""Reads what a person has typed or chosen to find jobs and tasks."""

import re
from collections.abc import Collection

from batchyard.api.http.request import ApiRequest
from batchyard.model import status
from batchyard.model.replies.status import Result

LONGEST_SEARCH = 2000
MOST_WORDS = 10

# Quotes keep spaces in a word. One that is still open, as while it is typed, runs to the end.
_WORD = re.compile(r'(?:timed out|not run)(?!\S)|(?:"(?:[^"]|"")*"?|\S)+', re.IGNORECASE)
_QUOTED = re.compile(r'"((?:[^"]|"")*)"?')


def words_of(request: ApiRequest) -> list[str]:
    text = request.options.get("text", "")
    if len(text) > LONGEST_SEARCH:
        raise request.bad_option("text", f"a search may have at most {LONGEST_SEARCH:,} characters")
    if "\0" in text:
        raise request.bad_option("text", "a search cannot contain NUL")
    words = [_QUOTED.sub(lambda quoted: quoted[1].replace('""', '"'), word) for word in _WORD.findall(text)]
    if len(words) > MOST_WORDS:
        raise request.bad_option("text", f"a search may have at most {MOST_WORDS} words; put a phrase in quotes")
    return [word for word in words if word]


def result_named(word: str, results: Collection[Result]) -> Result | None:
    return next((result for result in results if status.named(result).words == word.lower()), None)


def chosen_result(request: ApiRequest, results: Collection[Result]) -> Result | None:
    if "state" not in request.options:
        return None
    if request.options["state"] not in results:
        raise request.bad_option("state", f"expected one of {', '.join(results)}")
    return Result(request.options["state"])

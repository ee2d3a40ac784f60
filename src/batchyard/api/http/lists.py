"""The query options of reads: $filter, $select, $expand and paging."""

import re
from base64 import b64decode, urlsafe_b64encode
from collections.abc import Callable, Collection, Iterable
from itertools import islice
from typing import TypeVar
from urllib.parse import quote, urlencode

from starlette.responses import Response

from batchyard.api.http.replies import Json, json_reply
from batchyard.api.http.request import ApiRequest
from batchyard.model.errors import shorten
from batchyard.odata.expressions import EVERYTHING, Expression
from batchyard.odata.parser import FilterError, parse_filter
from batchyard.odata.properties import Properties
from batchyard.store.queries.view import Page, Query, View

MOST_RESULTS = 1000

_COUNT = re.compile(r"0*[1-9][0-9]{0,9}")

T = TypeVar("T")


def list_query(request: ApiRequest, properties: Properties, default_limit: int = MOST_RESULTS) -> Query:
    return Query(limit=_limit(request, default_limit), where=_filter(request, properties), after=resume_point(request))


def selector(request: ApiRequest, selectable: Collection[str]) -> Callable[[Json], Json]:
    """A function that cuts an item down to what $select names."""
    if request.options.get("$expand", "stats").strip() != "stats":
        raise request.bad_option("$expand", "only stats can be expanded")
    names = _selected(request)
    if unknown := names.difference(selectable, ("*", "")):
        problem = f"no property is named {shorten(min(unknown))!r}; expected some of {', '.join(sorted(selectable))}"
        raise request.bad_option("$select", problem)
    return lambda item: item if "*" in names else {name: value for name, value in item.items() if name in names}


def is_named(request: ApiRequest, name: str) -> bool:
    """For a property that is left out unless $select asks for it."""
    return "$select" in request.options and name in _selected(request)


def wants_stats(request: ApiRequest) -> bool:
    return is_named(request, "stats") or "$expand" in request.options


async def read_item(request: ApiRequest, look: Callable[[View], T]) -> T:
    """For an item whose statistics are a sum over many records."""
    return await request.scan(look) if wants_stats(request) else request.read(look)


def page_of(items: Iterable[tuple[str, T]], query: Query) -> Page[T]:
    """One page of a list that is not in the store. The items come with their keys, in order, and already filtered."""
    found = list(islice(((key, item) for key, item in items if key > query.after), query.limit + 1))
    resume = found[query.limit - 1][0] if len(found) > query.limit else None
    return Page([item for _, item in found[: query.limit]], resume)


def page_reply(
    request: ApiRequest, collection: str, page: Page[T], show: Callable[[T], Json], selectable: Collection[str]
) -> Response:
    select = selector(request, selectable)
    body = {
        "odata.metadata": f"{request.base}/$metadata#{collection}",
        "value": [select(show(item)) for item in page.items],
    }
    if page.resume is not None:
        body["odata.nextLink"] = next_link(request, page.resume)
    return json_reply(body)


def next_link(request: ApiRequest, resume: str) -> str:
    token = urlsafe_b64encode(resume.encode()).decode().rstrip("=")
    options = urlencode({**request.options, "$skiptoken": token}, safe="$", quote_via=quote)
    return f"{request.url}?{options}"


def _selected(request: ApiRequest) -> set[str]:
    return {name.strip() for name in request.options.get("$select", "*").split(",")}


def _limit(request: ApiRequest, default: int) -> int:
    text = request.options.get("maxresults", str(default))
    if not _COUNT.fullmatch(text):
        raise request.bad_option("maxresults", f"expected an integer from 1 to {MOST_RESULTS}")
    return min(int(text.lstrip("0")), MOST_RESULTS)


def _filter(request: ApiRequest, properties: Properties) -> Expression:
    try:
        return parse_filter(request.options["$filter"], properties) if "$filter" in request.options else EVERYTHING
    except FilterError as fault:
        raise request.bad_option("$filter", str(fault)) from None


def resume_point(request: ApiRequest) -> str:
    token = request.options.get("$skiptoken", "")
    try:
        return b64decode(token + "=" * (-len(token) % 4), altchars="-_", validate=True).decode()
    except ValueError:
        raise request.bad_option("$skiptoken", "expected the token from an odata.nextLink") from None

"""The pytest fixture `batchyard`. Every pytest run in the environment loads this module, so it must stay light."""

from __future__ import annotations

from collections.abc import Generator, Iterator
from typing import Any

import pytest

from batchyard.testing.account import Batchyard

_accounts: dict[object, Batchyard] = {}


@pytest.fixture
def batchyard(request: pytest.FixtureRequest) -> Iterator[Batchyard]:
    """An empty Batch account, which the three AZURE_BATCH_* variables name for the length of the test."""
    with Batchyard() as account:
        _accounts[request.node] = account
        yield account
        del _accounts[request.node]


@pytest.hookimpl(hookwrapper=True)
def pytest_runtest_makereport(item: pytest.Item) -> Generator[None, Any, None]:
    report = (yield).get_result()
    if not report.failed or item not in _accounts:
        return
    try:
        text = _accounts[item].explain()
    except Exception as fault:
        # An error in this hook would end the whole run.
        text = f"The account cannot be read: {fault!r}"
    if text:
        report.sections.append(("Batchyard", text))

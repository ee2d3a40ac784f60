"""Runs one errand to its result."""

import traceback

from batchyard.model.protocol.transfers import Deliver, Errand, ErrandResult, Fetch, FetchInputs, Restore, Store, Unpack
from batchyard.transfer.deliver import deliver
from batchyard.transfer.directories import fetch_inputs, restore, store
from batchyard.transfer.faults import ErrandError
from batchyard.transfer.fetch import fetch
from batchyard.transfer.identity import become
from batchyard.transfer.unpack import unpack
from batchyard.transfer.web import Web


def run(errand: Errand, web: Web) -> ErrandResult:
    try:
        if errand.user is not None:
            become(errand.user, errand)
        return _carry_out(errand, web)
    except ErrandError as error:
        return ErrandResult(failure=error.failure)
    except Exception as error:
        # Its text is left out, as it could hold a URL with its signature.
        traceback.print_tb(error.__traceback__)
        message = f"The transfer met an unexpected {type(error).__name__}."
        return ErrandResult(failure=ErrandError("Unknown", message).failure)


def _carry_out(errand: Errand, web: Web) -> ErrandResult:
    match errand:
        case Fetch():
            return ErrandResult(files=fetch(errand, web))
        case Unpack():
            return ErrandResult(files=unpack(errand, web))
        case Deliver():
            return deliver(errand, web)
        case FetchInputs():
            return fetch_inputs(errand, web)
        case Restore():
            return restore(errand, web)
        case Store():
            return store(errand, web)

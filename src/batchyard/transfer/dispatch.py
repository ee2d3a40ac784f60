"""Runs one transfer to its result."""

import traceback

from batchyard.model.protocol.transfers import (
    Deliver,
    Fetch,
    FetchInputs,
    Restore,
    SaveDirectory,
    StoreDirectory,
    Transfer,
    TransferResult,
    Unpack,
)
from batchyard.transfer.deliver import deliver
from batchyard.transfer.directories import fetch_inputs, restore, save, store
from batchyard.transfer.faults import TransferError
from batchyard.transfer.fetch import fetch
from batchyard.transfer.identity import become
from batchyard.transfer.unpack import unpack
from batchyard.transfer.web import Web


def run(transfer: Transfer, web: Web) -> TransferResult:
    try:
        if transfer.user is not None:
            become(transfer.user, transfer)
        return _carry_out(transfer, web)
    except TransferError as error:
        return TransferResult(failure=error.failure)
    except Exception as error:
        # Its text is left out, as it could hold a URL with its signature.
        traceback.print_tb(error.__traceback__)
        message = f"The transfer met an unexpected {type(error).__name__}."
        return TransferResult(failure=TransferError("Unknown", message).failure)


def _carry_out(transfer: Transfer, web: Web) -> TransferResult:
    match transfer:
        case Fetch():
            return TransferResult(files=fetch(transfer, web))
        case Unpack():
            return TransferResult(files=unpack(transfer, web))
        case Deliver():
            return deliver(transfer, web)
        case FetchInputs():
            return fetch_inputs(transfer, web)
        case Restore():
            return restore(transfer, web)
        case SaveDirectory():
            return save(transfer, web)
        case StoreDirectory():
            return store(transfer, web)

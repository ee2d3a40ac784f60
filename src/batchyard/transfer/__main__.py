"""The process that runs transfers. model/protocol/transfers.py describes what it reads and writes."""

import json
import os
import sys
import threading
from queue import SimpleQueue
from typing import TYPE_CHECKING

import msgspec

from batchyard.model.protocol.transfers import Transfer
from batchyard.model.settings import StorageAccess

if TYPE_CHECKING:
    from batchyard.transfer.web import Web


def main() -> None:
    # httpx would import its own command line, which takes as long as all the rest of it. Without Click it does not.
    sys.modules["click"] = None  # type: ignore[assignment]
    from batchyard.transfer.dispatch import run
    from batchyard.transfer.web import Web

    web, transfers = Web(None), SimpleQueue[Transfer | None]()
    threading.Thread(target=_listen, args=(web, transfers), daemon=True).start()
    while (transfer := transfers.get()) is not None:
        sys.stdout.buffer.write(msgspec.json.encode(run(transfer, web)) + b"\n")
        sys.stdout.flush()
        if not transfer.stays:
            break
        web.forget_cookies()
    # An orderly exit would trip over the thread that is reading stdin.
    os._exit(0)


def _listen(web: "Web", transfers: SimpleQueue[Transfer | None]) -> None:
    try:
        for message in map(json.loads, sys.stdin.buffer):
            if "type" in message:
                transfer: Transfer = msgspec.convert(message, Transfer, str_keys=True)
                web.storage = transfer.storage
                transfers.put(transfer)
            else:
                web.storage = msgspec.convert(message, StorageAccess)
    except Exception:
        # Now, as the process may be gone before this thread has ended.
        sys.excepthook(*sys.exc_info())
    transfers.put(None)


if __name__ == "__main__":
    main()

"""The process of one transfer. model/protocol/transfers.py describes what it reads and writes."""

import json
import os
import sys
import threading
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

    transfer: Transfer = msgspec.convert(json.loads(sys.stdin.buffer.readline()), Transfer, str_keys=True)
    web = Web(transfer.storage)
    threading.Thread(target=_follow_server, args=(web,), daemon=True).start()
    sys.stdout.buffer.write(msgspec.json.encode(run(transfer, web)) + b"\n")
    sys.stdout.flush()
    # An orderly exit would trip over the thread that is reading stdin.
    os._exit(0)


def _follow_server(web: "Web") -> None:
    for line in sys.stdin.buffer:
        web.storage = msgspec.json.decode(line, type=StorageAccess)


if __name__ == "__main__":
    main()

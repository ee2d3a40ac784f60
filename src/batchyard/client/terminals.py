"""The requests about a terminal in a task. Each is safe to send twice."""

from base64 import b64encode
from typing import NamedTuple, Self

import msgspec

from batchyard.client.http import OWN_ROUTES, Client, route
from batchyard.model.replies.terminals import TerminalOutput
from batchyard.model.specs.terminals import TerminalInput, TerminalOpening, Window


class RemoteTerminal(NamedTuple):
    path: str

    @classmethod
    def open(cls, client: Client, job_id: str, task_id: str, opening: TerminalOpening) -> Self:
        reply = client.request("POST", OWN_ROUTES + route("jobs", job_id, "tasks", task_id, "terminals"), body=opening)
        return cls(OWN_ROUTES + route("machines", reply.json()["machine"], "terminals", opening.id))

    def read(self, client: Client, stdout: int, stderr: int) -> TerminalOutput:
        """Waits a few seconds for output after these offsets."""
        reply = client.request("GET", self.path, query={"stdout": str(stdout), "stderr": str(stderr)})
        return msgspec.json.decode(reply.content, type=TerminalOutput)

    def write(
        self, client: Client, offset: int, data: bytes, *, is_last: bool = False, window: Window | None = None
    ) -> int:
        """Returns the offset of the first byte that has not been taken."""
        body = TerminalInput(data=b64encode(data).decode(), is_last=is_last, window=window)
        return int(client.request("POST", self.path, query={"offset": str(offset)}, body=body).json()["taken"])

    def close(self, client: Client) -> None:
        client.request("DELETE", self.path)

"""What of the account's storage a request may reach: containers by their owner, and outputs by their job's."""

from batchyard.api.http.request import ApiRequest
from batchyard.model.errors import BatchError, shorten
from batchyard.model.identity import Purpose, TransferGrant
from batchyard.model.records import ADMIN, JobRecord
from batchyard.service.users import Rights
from batchyard.storage.blobs import Blobs, is_own
from batchyard.store.queries.view import View

_LONGEST_KEY = 18


class StorageRights:
    """For Batchyard's own routes. Its methods read the database, and may be called from a thread."""

    def __init__(self, request: ApiRequest) -> None:
        self._request, users = request, request.service.users
        # If it is set, no other folder of outputs is in reach.
        self._only_folder: str | None = None
        if (grant := TransferGrant.read(request.token_scope or "")) is None:
            self._rights = Rights(request.caller.user, users)
            return
        with request.service.reader.view() as view:
            job_key, pool_key = grant.holder.job_key, grant.holder.pool_key
            holder = view.pool_by_key(pool_key or 0) if job_key is None else view.job_by_key(job_key)
        if holder is None:
            raise BatchError("Forbidden", "The transfer's job or pool has been deleted.")
        self._rights = Rights(users[holder.owner], users, is_task=True)
        if grant.purpose is Purpose.DIRECTORIES:
            self._only_folder = holder.outputs_folder if isinstance(holder, JobRecord) else ""
            if not is_own(request.segment("container")):
                raise BatchError("Forbidden", "This token reaches only its job's outputs.")

    @property
    def blobs(self) -> Blobs:
        return self._request.storage.blobs.limited_to(self._rights)

    def may_use_output(self, name: str) -> bool:
        """The name is of a file or folder in the container of outputs."""
        folder = name.partition("/")[0]
        if self._only_folder is not None:
            return folder == self._only_folder
        return self._rights.are_unlimited or self._rights.may(self._request.read(lambda view: _owner_of(folder, view)))

    def require_output(self, name: str) -> None:
        if not self.may_use_output(name):
            whose = "this job's" if self._only_folder is not None else f"that of a job of {self._rights.user.name}'s"
            raise BatchError("Forbidden", f"The folder {shorten(name.partition('/')[0])!r} is not {whose}.")


def _owner_of(folder: str, view: View) -> int:
    """A job's folder ends in its key. What is no job's is the administrator's."""
    key = folder.rpartition("-")[2]
    job = view.job_by_key(int(key)) if key.isdecimal() and len(key) <= _LONGEST_KEY else None
    return job.owner if job and job.outputs_folder == folder else ADMIN

"""Whether a managed identity's token is good here and now. No refusal repeats a token, which may be a real one."""

from batchyard.model import identity
from batchyard.model.callers import Caller
from batchyard.model.errors import BatchError
from batchyard.model.identity import Audience, Grant, Holder
from batchyard.model.records import JobState
from batchyard.model.times import format_http_date
from batchyard.service.clock import wall_time
from batchyard.service.loop import Service

FOREIGN_TOKEN = (
    "This server did not issue the token, and cannot check one of Microsoft Entra's. "
    "Use a key, or the managed identity of `batchyard intercept`."
)


def check_storage_token(token: str, service: Service) -> tuple[Caller, Holder]:
    """Raise BatchError unless the token reaches its user's containers."""
    caller = service.users.bearer_of(token)
    if caller is None:
        raise BatchError("AuthenticationFailed", FOREIGN_TOKEN)
    return caller, require(caller.scope or "", Audience.STORAGE, service).holder


def require(scope: str, audience: Audience, service: Service) -> Grant:
    grant = identity.read(scope)
    if grant is None:
        raise BatchError("Forbidden", f"This needs a managed identity's token for {audience}.")
    if grant.audience is not audience:
        raise BatchError("Forbidden", f"This token is for {grant.audience}, and not for {audience}.")
    if wall_time() >= grant.expires:
        raise BatchError("AuthenticationFailed", f"The token expired on {format_http_date(grant.expires)}.")
    require_live(grant.holder, service)
    return grant


def require_live(holder: Holder, service: Service) -> None:
    """A job's identity lasts through its release tasks, and no longer."""
    if holder.is_program:
        return
    with service.reader.view() as view:
        if holder.pool_key is not None and view.pool_by_key(holder.pool_key) is None:
            raise BatchError("AuthenticationFailed", "The identity ended with its pool.")
        if holder.job_key is not None:
            job = view.job_by_key(holder.job_key)
            if job is None or job.state is JobState.COMPLETED:
                raise BatchError("AuthenticationFailed", "The identity ended with its job.")

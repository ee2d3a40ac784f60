"""Lets a request through to its handler: the route's rule judges the user, and a token's scope narrows that."""

from contextlib import AbstractContextManager, nullcontext
from dataclasses import replace

from batchyard.api.http.identity import require
from batchyard.api.http.request import ApiRequest
from batchyard.api.http.rules import OWNED_SEGMENTS, OwnerCheck, Rule
from batchyard.model import identity, tokens
from batchyard.model.blobs import STORAGE_ROUTE
from batchyard.model.errors import BatchError
from batchyard.model.identity import Audience, Grant, Purpose, TransferGrant
from batchyard.model.records import JobRecord, JobState
from batchyard.model.tokens import OwnerGrant
from batchyard.store.errors import StoreError

# How an agent's transfers learn and tell what a task has in storage.
_TRANSFER_ROUTES = {f"/batchyard/v1/jobs/{{job}}/tasks/{{task}}/{name}" for name in ("inputs", "stored")}
_CONTAINER, _FILE = STORAGE_ROUTE + "/{container}", STORAGE_ROUTE + "/{container}/{name:path}"
_READING, _WRITING = {("GET", _CONTAINER), ("GET", _FILE)}, {("PUT", _FILE)}
# Which files those are is for `storage_rights` to judge.
_TRANSFERS_MAY = {Purpose.FETCH: _READING, Purpose.DELIVER: _WRITING, Purpose.DIRECTORIES: _READING | _WRITING}
# What a task that acts as its owner may use, by the start of the route, and what else it may read.
_MANAGED = (
    "/jobs/",
    *(f"/batchyard/v1/{name}" for name in ("jobs/", "submissions", "submitter", "machines/{machine}/terminals/")),
)
_SEEN = {
    *("/jobs", "/pools", "/pools/{pool}", "/pools/{pool}/nodes", "/pools/{pool}/nodes/{node}", "/nodecounts"),
    *(
        f"/batchyard/v1/{name}"
        for name in ("queue", "machines", "usage", "caller", "account", "default-pool", "events")
    ),
}


def admit(request: ApiRequest, rule: Rule) -> ApiRequest:
    """The request for the handler. A user can work out any token of their own, so the rule holds for tokens too."""
    caller = request.caller
    if caller.user.is_admin or rule in (Rule.ANY_USER, Rule.PER_ITEM):
        return request
    if (kind := OWNED_SEGMENTS.get(rule)) is None:
        raise BatchError("Forbidden", f"Only an administrator may do this, and {caller.user.name} is not one.")
    return as_owner(request, kind, request.segment(kind))


def as_owner(request: ApiRequest, kind: str, item_id: str) -> ApiRequest:
    """The request, refused now and in each later read or operation unless this item is the caller's."""
    if request.caller.user.is_admin:
        return request
    check = OwnerCheck(request.caller, request.service.users, kind, item_id)
    request.read(check.in_view)
    return replace(request, owner_check=check)


def check_scope(request: ApiRequest, route: str, *, is_batch: bool) -> None:
    """Raise BatchError unless the request's token reaches the route that it matched."""
    scope = request.token_scope or ""
    if identity.holder_of(scope):
        if route != identity.TOKEN_ROUTE:
            raise BatchError("Forbidden", "This credential only asks for tokens.")
    elif transfer := TransferGrant.read(scope):
        _check_transfer(request, transfer, route)
    elif identity.read(scope):
        _check_identity(request, require(scope, Audience.BATCH, request.service), route, is_batch=is_batch)
    elif grant := OwnerGrant.read(scope):
        _check_as_owner(request, grant, route)
    elif route.startswith("/jobs/{job}"):
        _check_own_job(request)
    elif request.token_scope != tokens.STORAGE_SCOPE or not _is_storage(route, request.method):
        raise _out_of_scope(request)


def while_valid(request: ApiRequest, route: str, *, is_batch: bool) -> AbstractContextManager[None]:
    """Cuts a stream or a download when its token's job ends. A change is spared, as it may be what ends that job."""
    if request.token_scope is None or request.method != "GET" or request.caller.is_agent:
        return nullcontext()

    def still_holds() -> bool:
        try:
            check_scope(request, route, is_batch=is_batch)
        except (BatchError, StoreError):
            return False
        return True

    if grant := OwnerGrant.read(request.token_scope):
        job = request.read(lambda view: view.job_by_key(grant.job_key))
        job_id = job.spec.id if job else ""
    elif route.startswith("/jobs/{job}"):
        job_id = request.segment("job")
    else:
        return nullcontext()
    return request.service.users.tied_to_job(job_id, still_holds)


def _check_identity(request: ApiRequest, grant: Grant, route: str, *, is_batch: bool) -> None:
    if not is_batch:
        raise BatchError("Forbidden", "This token reaches only the Batch API.")
    if grant.holder.is_program:
        return
    if not route.startswith("/jobs/{job}") or _named_job(request).key != grant.holder.job_key:
        raise _out_of_scope(request)
    # Any task of the job can get this token, and could otherwise add a task that is elevated.
    if request.method not in ("GET", "HEAD"):
        raise BatchError("Forbidden", "A job's identity only reads it. To change it, set authenticationTokenSettings.")


def _check_as_owner(request: ApiRequest, grant: OwnerGrant, route: str) -> None:
    """Nothing here yields a key or changes a user, so no credential outlasts the job but those of the jobs it adds."""
    job = request.read(lambda view: view.job_by_key(grant.job_key))
    if job is None or job.state is JobState.COMPLETED or grant.opened != (job.reopened or job.created):
        raise BatchError("AuthenticationFailed", "The token expired when its job completed.")
    if not (route.startswith(_MANAGED) or (request.method == "GET" and route in _SEEN)):
        raise BatchError("Forbidden", "This token only manages jobs, and reads pools and machines.")


def _check_transfer(request: ApiRequest, grant: TransferGrant, route: str) -> None:
    if route in _TRANSFER_ROUTES and grant.purpose is Purpose.DIRECTORIES:
        if _named_job(request).key != grant.holder.job_key:
            raise _out_of_scope(request)
    elif (request.method, route) not in _TRANSFERS_MAY[grant.purpose]:
        raise BatchError("Forbidden", "This token reaches only the files of one transfer.")


def _is_storage(route: str, method: str) -> bool:
    if route in _TRANSFER_ROUTES:
        return True
    reads_package = route.startswith("/batchyard/v1/packages/") and method == "GET"
    return reads_package or route.startswith("/batchyard/v1/storage")


def _named_job(request: ApiRequest) -> JobRecord:
    try:
        return request.read(lambda view: view.job(request.segment("job")))
    except BatchError:
        # Whether another job exists is not the holder's to know.
        raise _out_of_scope(request) from None


def _check_own_job(request: ApiRequest) -> None:
    job = _named_job(request)
    if request.token_scope != tokens.job_scope(job.key):
        raise _out_of_scope(request)
    if job.state is JobState.COMPLETED:
        raise BatchError("AuthenticationFailed", "The token expired when its job completed.")


def _out_of_scope(request: ApiRequest) -> BatchError:
    if request.token_scope == tokens.METRICS_SCOPE:
        return BatchError("Forbidden", "This token reaches only /metrics.")
    reach = "the account's storage" if request.token_scope == tokens.STORAGE_SCOPE else "the job that it was issued for"
    return BatchError("Forbidden", f"This token reaches only {reach}.")

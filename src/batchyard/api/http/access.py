"""What the holder of a bearer token may do. The account's key may do everything."""

from batchyard.api.http.request import ApiRequest
from batchyard.model import tokens
from batchyard.model.errors import BatchError
from batchyard.model.records import JobState

# How an agent's transfers learn and tell what a task has in storage.
_TRANSFER_ROUTES = {f"/batchyard/v1/jobs/{{job}}/tasks/{{task}}/{name}" for name in ("inputs", "stored")}


def check(request: ApiRequest, route: str) -> None:
    """Raise BatchError unless the request's token reaches the route that it matched."""
    if route.startswith("/jobs/{job}"):
        _check_own_job(request)
    elif request.token_scope != tokens.STORAGE_SCOPE or not _is_storage(route, request.method):
        raise _out_of_scope(request)


def _is_storage(route: str, method: str) -> bool:
    if route in _TRANSFER_ROUTES:
        return True
    reads_package = route.startswith("/batchyard/v1/packages/") and method == "GET"
    return reads_package or route.startswith("/batchyard/v1/storage")


def _check_own_job(request: ApiRequest) -> None:
    try:
        job = request.read(lambda view: view.job(request.segment("job")))
    except BatchError:
        # Whether another job exists is not the holder's to know.
        raise _out_of_scope(request) from None
    if request.token_scope != tokens.job_scope(job.key):
        raise _out_of_scope(request)
    if job.state is JobState.COMPLETED:
        raise BatchError("AuthenticationFailed", "The token expired when its job completed.")


def _out_of_scope(request: ApiRequest) -> BatchError:
    if request.token_scope == tokens.METRICS_SCOPE:
        return BatchError("Forbidden", "This token reaches only /metrics.")
    reach = "the account's storage" if request.token_scope == tokens.STORAGE_SCOPE else "the job that it was issued for"
    return BatchError("Forbidden", f"This token reaches only {reach}.")

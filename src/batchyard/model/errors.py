"""Request errors, under Batch's codes and statuses."""

from collections.abc import Mapping

_SECRET_FIELDS = frozenset({"secrets", "password"})
_LONGEST_ECHO = 200

# Programs match on the wording of the commonest errors, so those read as they do on Azure.
_CATALOGUE: dict[str, tuple[int, str]] = {
    "AutoScalingFormulaSyntaxError": (400, "The autoscale formula has a syntax error."),
    "AutoScalingFormulaTooLong": (400, "The autoscale formula is too long."),
    "CommandLaunchFailed": (400, "The command cannot be run."),
    "CommandProgramNotFound": (400, "The command cannot be run."),
    "InvalidCertificateReferences": (400, "A certificate that the pool names does not exist."),
    "InvalidAuthenticationInfo": (400, "The Authorization header is malformed."),
    "InvalidBlobOrBlock": (400, "The specified blob or block content is invalid."),
    "InvalidBlockList": (400, "The specified block list is invalid."),
    "InvalidHeaderValue": (400, "A header has an invalid value."),
    "InvalidPropertyValue": (400, "A property has an invalid value."),
    "InvalidQueryParameterValue": (400, "A query parameter has an invalid value."),
    "InvalidRequestBody": (400, "The request body cannot be read."),
    "InvalidUri": (400, "No resource has this address."),
    "MissingApiVersionParameter": (400, "The api-version query parameter is required."),
    "MissingRequiredHeader": (400, "A required header is missing."),
    "MissingRequiredProperty": (400, "A required property is missing."),
    "MissingRequiredQueryParameter": (400, "A required query parameter is missing."),
    "MultipleConditionHeadersNotSupported": (400, "These conditional headers cannot be combined."),
    "NeverFits": (400, "No machine could run the task."),
    "TaskDependenciesNotSpecifiedOnJob": (400, "dependsOn needs a job that sets usesTaskDependencies."),
    "TaskDependencyListTooLong": (400, "dependsOn.taskIds is too long."),
    "TaskHasNoMembers": (400, "Only a gang or a multi-instance task has members."),
    "UnsupportedOperation": (400, "The operation is not supported."),
    "UnsupportedProperty": (400, "A property is not supported."),
    "UnsupportedQueryParameter": (400, "A query parameter is not supported."),
    "UserNotSeparated": (400, "The user's key would be as good as an administrator's."),
    "AuthenticationFailed": (403, "The request could not be authenticated."),
    "FileAccessDenied": (403, "The file cannot be accessed."),
    "Forbidden": (403, "The credential does not allow this operation."),
    "ApplicationNotFound": (404, "The specified application does not exist."),
    "BlobNotFound": (404, "The specified file does not exist in the container."),
    "CertificateNotFound": (404, "The specified certificate does not exist."),
    "ContainerNotFound": (404, "The specified container does not exist."),
    "ExtensionNotFound": (404, "The specified extension does not exist."),
    "JobScheduleNotFound": (404, "The specified job schedule does not exist."),
    "NodeUserNotFound": (404, "The specified node user does not exist."),
    "FileNotFound": (404, "The specified file does not exist."),
    "JobNotFound": (404, "The specified job does not exist."),
    "NodeNotFound": (404, "The specified node does not exist."),
    "MachineNotFound": (404, "The specified machine does not exist."),
    "PoolNotFound": (404, "The specified pool does not exist."),
    "ResourceNotFound": (404, "The specified resource does not exist."),
    "TaskNotFound": (404, "The specified task does not exist."),
    "TerminalNotFound": (404, "The terminal no longer exists."),
    "UserNotFound": (404, "The specified user does not exist."),
    "UnsupportedHttpVerb": (405, "The resource does not support this HTTP method."),
    "BlobNameConflict": (409, "A file cannot have the name of a folder, nor a folder that of a file."),
    "CertificateExists": (409, "The specified certificate already exists."),
    "CertificateStateActive": (409, "The certificate is active, so there is no deletion to cancel."),
    "ContainerAlreadyExists": (409, "The specified container already exists."),
    "InvalidApplicationPackageReferences": (
        409,
        "One or more of the specified application package references are invalid.",
    ),
    "JobScheduleBeingDeleted": (409, "The job schedule is being deleted."),
    "JobScheduleBeingTerminated": (409, "The job schedule is being terminated."),
    "JobScheduleCompleted": (409, "The specified job schedule is already in a completed state."),
    "JobScheduleExists": (409, "The specified job schedule already exists."),
    "JobScheduleWithSameIdExists": (409, "A job schedule has this id."),
    "JobWithSameIdExists": (409, "A job has this id."),
    "LogUploadFailed": (409, "The node's logs could not be uploaded."),
    "NodeUserExists": (409, "The specified node user already exists."),
    "DirectoryNotEmpty": (409, "The directory is not empty; deleting it needs recursive=true."),
    "JobBeingDeleted": (409, "The job is being deleted."),
    "JobBeingTerminated": (409, "The job is being terminated."),
    "JobCompleted": (409, "The specified job is already in a completed state."),
    "JobExists": (409, "The specified job already exists."),
    "JobPreparationTaskOrReleaseTaskNotSpecified": (409, "The job has neither a preparation nor a release task."),
    "NodeAlreadyInTargetSchedulingState": (409, "The node already has this scheduling state."),
    "NodeBeingCreated": (409, "The node is being created."),
    "NodeBeingRebooted": (409, "The node is being rebooted."),
    "NodeBeingReimaged": (409, "The node is being reimaged."),
    "NodeBeingStarted": (409, "The node is starting."),
    "OperationInvalidForCurrentState": (409, "The resource's state does not allow this operation."),
    "OperationNotValidOnNode": (409, "The specified operation is not valid on the node."),
    "OutputsNotFetched": (409, "The job has outputs that were never fetched, and deleting it would remove them."),
    "MachineInUse": (409, "The machine may be running tasks."),
    "NodeQuotaReached": (409, "The user's pools would have too many nodes."),
    "PoolBeingDeleted": (409, "The specified pool has been marked for deletion and is being reclaimed."),
    "PoolBeingResized": (409, "The pool is being resized."),
    "PoolExists": (409, "The specified pool already exists."),
    "PoolQuotaReached": (409, "The user has as many pools as they may."),
    "ScheduleQuotaReached": (409, "The user has as many schedules as they may."),
    "TaskCompleted": (409, "The specified task is already in a completed state."),
    "TaskExists": (409, "The specified task already exists."),
    "TaskFilesCleanedup": (409, "The task's files were removed when its retention time ended."),
    "TaskFilesUnavailable": (409, "The task's files cannot be reached."),
    "TaskHasNoProcess": (409, "The task's command has yet to start, or has just ended."),
    "TaskIdSameAsJobPreparationTask": (409, "The task's id is that of the job's preparation task."),
    "TaskIdSameAsJobReleaseTask": (409, "The task's id is that of the job's release task."),
    "TaskNotCompleted": (409, "The task has not completed."),
    "TaskNotRunning": (409, "The task is not running."),
    "TaskSucceeded": (409, "The task succeeded; only a failed task can be reactivated."),
    "TooManyUsers": (409, "The account has as many users as it can."),
    "UserExists": (409, "The specified user already exists."),
    "UserHasWork": (409, "The user has unfinished work."),
    "ConditionNotMet": (412, "The condition specified using HTTP conditional header(s) is not met."),
    "RequestBodyTooLarge": (413, "The request body is too large."),
    "InvalidRange": (416, "The range lies outside the file."),
    "InternalError": (500, "The server met an unexpected error; its log has the details."),
    "StorageFull": (507, "The server's disk has no room for this file."),
    "ServerBusy": (503, "The server cannot take this request now."),
}


class BatchError(Exception):
    """A refusal. `values` are the key and value pairs of Batch's error body; the reason is one of them."""

    def __init__(self, code: str, reason: str = "", values: Mapping[str, str] | None = None) -> None:
        self.code = code
        self.status, summary = _CATALOGUE[code]
        self.reason = reason
        self.message = f"{summary} {reason}".rstrip()
        self.values = {**(values or {}), **({"Reason": reason} if reason else {})}
        super().__init__(self.message)


class PropertyError(BatchError):
    """A fault in one field of a request body. `path` leads to the field through keys and list positions."""

    def __init__(
        self, path: tuple[str | int, ...] | str, problem: str, value: object = None, code: str = "InvalidPropertyValue"
    ) -> None:
        self.path = tuple(path.split(".")) if isinstance(path, str) else path
        self.problem = problem
        self.value = value
        dotted = "".join(f"[{step}]" if isinstance(step, int) else f".{shorten(step)}" for step in self.path)
        dotted = dotted.removeprefix(".") or "body"
        name = next((step for step in reversed(self.path) if isinstance(step, str)), "body")
        values = {"PropertyName": shorten(name), "PropertyPath": dotted}
        if isinstance(value, str | int | float) and _SECRET_FIELDS.isdisjoint(self.path):
            values["PropertyValue"] = shorten(str(value))
        super().__init__(code, f"{dotted}: {problem}", values)

    def under(self, *steps: str | int) -> "PropertyError":
        """The same fault, seen from an enclosing object."""
        return PropertyError((*steps, *self.path), self.problem, self.value, self.code)


def shorten(text: str) -> str:
    """Cut a user's text to a length that is fit to repeat in an error."""
    return text if len(text) <= _LONGEST_ECHO else text[:_LONGEST_ECHO] + "..."

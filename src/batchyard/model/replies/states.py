"""What records store and replies name alike. It is here so that a command need not import the records."""

from enum import StrEnum

# The code of a try that was killed at its memory limit. Its details Limit and Peak are in bytes.
OUT_OF_MEMORY = "OutOfMemory"


class JobState(StrEnum):
    ACTIVE = "active"
    DISABLING = "disabling"
    DISABLED = "disabled"
    TERMINATING = "terminating"
    COMPLETED = "completed"
    DELETING = "deleting"


class TryResult(StrEnum):
    SUCCEEDED = "succeeded"
    FAILED = "failed"
    TIMED_OUT = "timedOut"
    CANCELLED = "cancelled"
    # Its node or the server stopped, or it made way. That uses no retry.
    INTERRUPTED = "interrupted"

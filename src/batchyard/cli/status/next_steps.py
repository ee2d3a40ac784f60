"""What to type next."""

import shlex
from pathlib import Path

from batchyard.cli.status.summary import JobSummary


class NextSteps:
    def __init__(self, data: Path | None) -> None:
        self._data_flag = f" --data {shlex.quote(str(data))}" if data else ""

    def command(self, words: str) -> str:
        return f"batchyard {words}{self._data_flag}"

    def after_failure(self, summary: JobSummary) -> str:
        job = summary.job["id"]
        commands = {f"why {job}": "says what went wrong"}
        if summary.failed_tasks:
            commands[f"logs {job} {summary.failed_tasks[0]['id']}"] = "shows a task's output again"
        if summary.can_be_retried:
            commands[f"retry {job}"] = "runs what has not succeeded"
        return self._table(commands)

    def after_detaching(self, job: str, *, has_outputs: bool) -> str:
        commands = {
            f"attach {job}": "follows it to its end" + ", and fetches its outputs" * has_outputs,
            f"logs -f {job}": "follows only its output",
            f"why {job}": "says why it waits, or why it failed",
            f"cancel {job}": "ends it",
        }
        return self._table(commands)

    def after_leaving(self, job: str) -> str:
        return self._table({f"attach {job}": "follows it, and fetches any outputs", f"cancel {job}": "ends it"})

    def _table(self, commands: dict[str, str]) -> str:
        width = max(len(self.command(words)) for words in commands)
        return "\n".join(f"  {self.command(words):<{width}}  # {effect}" for words, effect in commands.items())

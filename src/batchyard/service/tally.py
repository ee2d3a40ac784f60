"""What the service has done since it started, as plain numbers for a scrape to read."""

from bisect import bisect_left
from dataclasses import dataclass, field

from batchyard.model.replies.events import Change

# Upper bounds in seconds. A last bucket takes the rest.
COMMIT_BOUNDS = (0.0005, 0.001, 0.0025, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 1.0, 5.0)


@dataclass(slots=True)
class Tally:
    completions: dict[str, int] = field(default_factory=lambda: {"success": 0, "failure": 0})
    commits_by_duration: list[int] = field(default_factory=lambda: [0] * (len(COMMIT_BOUNDS) + 1))
    commit_seconds: float = 0.0
    database_faults: int = 0

    def note_commit(self, seconds: float, changes: list[Change]) -> None:
        self.commits_by_duration[bisect_left(COMMIT_BOUNDS, seconds)] += 1
        self.commit_seconds += seconds
        for change in changes:
            if change.result:
                self.completions[change.result] += 1

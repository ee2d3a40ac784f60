"""The evidence, indexed, and which fault may have cost which run.

A killed server and a cut shorter than the lease cost nothing. A killed agent costs the runs that held its slots. A
*loss*, which is a longer cut or a loss of power, may also cost the results that the machine had not yet reported.
"""

import math
import re
from bisect import bisect
from collections import defaultdict
from itertools import chain
from operator import attrgetter

from tests.chaos.evidence import POWER, SHORT_CUT
from tests.chaos.plans import PREPARATION, RELEASE

# A shell adds lines of its own when a child is killed.
_LINE = re.compile(r"\d+ \d+ (start|more|end)")
# No older kill excuses a run, as process ids are used again.
_KILLS_DURING_A_START = 3


class Case:
    """A try is one run, or the runs of a gang's members in one attempt."""

    def __init__(self, evidence):
        self.evidence = evidence
        self.plans = {(job.id, task.id): task for job in evidence.jobs.values() for task in job.tasks}
        self.agent_kills = [kill for kill in evidence.kills if kill.victim == "agent"]
        self.losses = [outage for outage in evidence.outages if outage.kind != SHORT_CUT]
        self.tries = defaultdict(list)
        # By job, and by node.
        self.runs_of, self.logs_of, self.runs_on = defaultdict(list), defaultdict(list), defaultdict(list)
        # Preparations and releases, by (job, which, node).
        self.job_steps = defaultdict(list)
        # By (job, task, run, stream): each line's number and word, and the tries under which they are kept.
        self.lines, self.numbers = defaultdict(list), defaultdict(set)
        for log in evidence.logs:
            self.logs_of[log.job].append(log)
            for run_id, number, word in (line.split() for line in log.text.splitlines() if _LINE.fullmatch(line)):
                self.lines[log.job, log.task, int(run_id), log.stream].append((int(number), word))
                self.numbers[log.job, log.task, int(run_id)].add(log.number)
        attempts = {}
        for run in evidence.runs:
            self.runs_of[run.job].append(run)
            self.runs_on[run.node].append(run)
            if run.task in (PREPARATION, RELEASE):
                self.job_steps[run.job, run.task, run.node].append(run)
            elif (run.job, run.task, run.attempt) in attempts:
                attempts[run.job, run.task, run.attempt].append(run)
            else:
                self.tries[run.job, run.task].append(runs := [run])
                if run.attempt:
                    attempts[run.job, run.task, run.attempt] = runs

    def fault_that_hit(self, runs, before, members=0):
        """The loss or the kill that lets a try be repeated at that position, if there is one."""
        for find in (self.loss_that_hit, self._kill_that_hit):
            if fault := next(filter(None, (find(run, before) for run in runs)), None):
                return fault
        if len(runs) < members:
            # A gang is also stopped for a member on another machine that never came to its first line.
            kills = (kill for kill in self._kills_around(runs[0].start, before) if kill.host != runs[0].host)
            return next(chain(self.losses_between(runs[0].start, before), kills), None)
        return None

    def loss_that_hit(self, run, before):
        """One of its machine, that began before that position and had not ended when the run began."""
        return next((loss for loss in self.losses_between(run.start, before) if run.host in loss.machines), None)

    def losses_between(self, first, last):
        return [loss for loss in self.losses if first < loss.end and loss.position < last]

    def end_of(self, job):
        return self.evidence.over.get(job, math.inf)

    def power_loss_under(self, run):
        losses = self.losses_between(run.start, self.end_of(run.job))
        return next((loss for loss in losses if (loss.kind, loss.host) == (POWER, run.host)), None)

    def ended_by_itself(self, run):
        """Whether the server has the run's own result, rather than an interruption."""
        records = self.evidence.tries.get((run.job, run.task), [])
        numbers = self.numbers.get((run.job, run.task, run.id), ())
        return any(each["number"] in numbers and each.get("result") in ("succeeded", "failed") for each in records)

    def _kill_that_hit(self, run, before):
        """The death of the agent that started this run."""
        kills = [kill for kill in self._kills_around(run.start, before) if kill.host == run.host]
        if run.agent:
            return next((kill for kill in kills if kill.pid == run.agent), None)
        # It was an orphan before it could note its agent.
        return next((kill for kill in reversed(kills) if kill.position < run.start), None)

    def _kills_around(self, first, last):
        """Those between two positions, and the few before that a run's first line may have been too slow for."""
        begin, end = (bisect(self.agent_kills, each, key=attrgetter("position")) for each in (first, last))
        return self.agent_kills[max(begin - _KILLS_DURING_A_START, 0) : end]

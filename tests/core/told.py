"""Asks why a task waits, and holds the remedy's commands against the real command line."""

import re
import shlex

from batchyard.cli.main import app

COMMANDS = app.commands


def told(yard, code, outlook, task="task", job="job"):
    why = yard.why(task, job)
    assert (why.code, why.outlook) == (code, outlook), why
    for line in re.findall(r"`batchyard ([^`]*)`", why.remedy):
        name, *arguments = shlex.split(line)
        # This raises unless the real command takes these arguments.
        COMMANDS[name].make_context(name, arguments)
    return why

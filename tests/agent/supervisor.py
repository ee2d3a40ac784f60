from batchyard.agent.process.groups import Session
from batchyard.host import linux


class Supervisor:
    """Keeps the agent's own children in a list, in place of a journal."""

    def __init__(self):
        self.mark, self.children = {}, []

    def start(self, spawn):
        self.children.append(child := spawn())
        return child, Session(child.pid, linux.uptime())

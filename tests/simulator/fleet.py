"""A world in which each node asks for a machine of its own, as on Ray, and machines are lost for good."""

from contextlib import contextmanager

from batchyard.core import agent_reports
from batchyard.model.settings import Settings
from tests.simulator.agent import Agent
from tests.simulator.world import World


class Fleet(World):
    """Plays the engine: it has so many `hosts`, and gives each request an agent while one is free."""

    settings = Settings(is_cluster=True)

    def __init__(self, hosts, refuses=lambda: False):
        World.__init__(self, (), refuses)
        self.hosts = hosts
        self.requests = []
        self.gpus = ()
        # Gives a new machine its memory, and other GPUs if it likes.
        self.equip = lambda agent: None
        self._refuses = refuses
        self._used_names = set()

    @contextmanager
    def one_commit(self):
        commits = not self.next_commit_fails
        with super().one_commit():
            yield
        if commits and (requests := self.core.take_requests()) is not None:
            self.requests = [request.name for request in requests]
            self.provide()

    def provide(self):
        for agent in [agent for agent in self.agents if agent.name not in self.requests]:
            assert not agent.processes, f"{agent.name} is given up while it runs {agent.processes}"
            self._remove(agent)
        for name in self.requests:
            if name not in self._used_names and len(self.agents) < self.hosts:
                self._used_names.add(name)
                agent = Agent(name, lambda: self.now, self.witness, self._refuses)
                agent.gpus = self.gpus
                self.equip(agent)
                self.agents.append(agent)
                self.connect(agent)

    def cut_power(self, agent):
        """What it had not reported is as if it had never happened."""
        self.next_commit_fails = False
        self.break_link(agent)
        self.note("is lost for good", agent.name)
        for node_id in list(agent.disk):
            agent.lose(node_id)
        for order in agent.unconfirmed.keys() & self.view.orders.keys():
            del self.witness.results[order]
        agent.restart(cleanly=False)
        # The commit that noted the broken link may have timed a resize out, and given the machine up.
        if agent in self.agents:
            self._remove(agent)
        self.apply(agent_reports.lose, agent.name)

    def _remove(self, agent):
        self.agents.remove(agent)
        agent.link = None
        self.in_reach.discard(agent.name)

"""The simulator's cluster without faults, for tests that give each step themselves."""

from tests.core.yard import Yard
from tests.simulator.fleet import Fleet


class Cluster(Fleet, Yard):
    def __init__(self, hosts, **options):
        Fleet.__init__(self, hosts, **options)
        self.settle()

    def settle(self):
        self.exchange()

    def add_host(self, **equipment):
        agent = self.join(**equipment)
        self.settle()
        return agent

    def lose_host(self, number):
        agent = self.agents[number]
        self.cut_power(agent)
        self.settle()
        return agent

    def return_host(self, agent, **equipment):
        self.bring_back(agent, **equipment)
        self.settle()

    def restart(self):
        self.restart_server()
        for agent in self.agents:
            self.connect(agent)
        self.settle()

    def finish_all(self):
        self.exchange(ends=lambda agent: agent.dying or agent.workers, uploads=True)

    @property
    def load(self):
        return [len(agent.workers) for agent in self.agents]

"""A cluster, whose machines join, are lost, return, and are taken and given back."""

from contextlib import contextmanager

from batchyard.core import agent_reports
from batchyard.core.pools import machines
from batchyard.model.errors import BatchError
from batchyard.model.protocol import fleet
from batchyard.model.settings import Settings
from tests.simulator.agent import Agent
from tests.simulator.world import World


class Fleet(World):
    """Plays the engine. `agents` are those that are up, `down` the lost ones, and `spare` the hosts left to take."""

    def __init__(self, hosts, refuses=lambda: False, *, elastic=False, equip=lambda agent: None):
        self.settings = Settings(is_cluster=True, is_elastic=elastic)
        World.__init__(self, (), refuses)
        self.down, self.spare = [], []
        self.told = fleet.Fleet()
        # Whether a host is made for each shape that no spare one has, or joins for a pool that lacks one.
        self.autoscales = False
        self.given_back = 0
        self._refuses, self._equip, self._made = refuses, equip, 0
        for _ in range(hosts):
            self.join()

    def apply(self, operation, *arguments):
        result = super().apply(operation, *arguments)
        # Within a commit, before the engine hears of it.
        if operation is machines.remove and self._group is not None and not isinstance(result, BatchError):
            self._written_off.add(arguments[0])
        return result

    @contextmanager
    def one_commit(self):
        commits = not self.next_commit_fails
        # An administrator who removes a machine that is down gives up its files, even if it is about to return.
        self._written_off = set()
        with super().one_commit():
            yield
        if commits and (told := self.core.take_fleet()) is not None:
            gone = {each.name for each in self.told.machines} - {each.name for each in told.machines}
            self.told = told
            for agent in [agent for agent in self.agents if agent.name in gone and self.settings.is_elastic]:
                self._give_back(agent)
            self.provide()
        elif commits and self.autoscales:
            self.provide()

    def join(self, **equipment):
        """Where machines are taken on demand, it waits until it is wanted."""
        agent = self._new_host(**equipment)
        if self.settings.is_elastic:
            self.spare.append(agent)
            self.provide()
        else:
            self._start(agent)
        return agent

    def provide(self):
        known = {each.name for each in self.told.machines}
        coming = [agent for agent in self.agents if agent.name not in known]
        is_short = not known or any(pool.lacking for pool in self.core.state.pools.values())
        if is_short and self.autoscales and not (self.settings.is_elastic or coming or known - self.in_reach):
            self.join()
        for shape in [each for each in self.told.wanted for _ in range(each.count)]:
            if agent := next((agent for agent in coming if _has(agent, shape)), None):
                coming.remove(agent)
            elif agent := next((agent for agent in self.spare if _has(agent, shape)), None):
                self.spare.remove(agent)
                self._start(agent)
            elif self.autoscales:
                gpus = tuple(map(str, range(shape.gpus)))
                self._start(self._new_host(cores=max(shape.cores, 4), memory=shape.memory, gpus=gpus))

    def cut_power(self, agent):
        """What it had not reported is as if it had never happened, though it may yet tell of it when it returns."""
        self.next_commit_fails = False
        self.break_link(agent)
        if agent not in self.agents or agent.link is not None:
            return
        self.note("is lost", agent.name)
        for node in self.view.nodes.values():
            if node.machine == agent.name:
                self.witness.lost(node.id)
        for order in agent.unconfirmed.keys() & self.view.orders.keys():
            del self.witness.results[order]
        agent.restart(cleanly=False)
        self.agents.remove(agent)
        self.down.append(agent)
        self.apply(agent_reports.lose, agent.name)

    def bring_back(self, agent, **equipment):
        self.note("returns", agent.name, equipment)
        vars(agent).update(equipment)
        if agent.name not in self.view.machines:
            # No discard was kept for a machine that the core had forgotten.
            agent.private.clear()
            agent.unsaved.clear()
        self.down.remove(agent)
        self._start(agent)

    def forget(self, agent):
        return self.apply(machines.remove, agent.name)

    def discard(self):
        """The collector keeps a discard until every known machine has carried it out."""
        if not any(agent.name in self.view.machines for agent in self.down):
            super().discard()

    def _new_host(self, **equipment):
        self._made += 1
        agent = Agent(f"machine-{self._made}", lambda: self.now, self.witness, self._refuses)
        agent.host = f"host-{self._made}"
        self._equip(agent)
        vars(agent).update(equipment)
        return agent

    def _start(self, agent):
        self.agents.append(agent)
        self.connect(agent)

    def _give_back(self, agent):
        self.note("is given back", agent.name)
        assert not agent.running, f"{agent.name} is given back while it runs {agent.running}"
        for _, task, generation in agent.unsaved:
            record = self.view.tasks.get(task)
            is_wanted = record is not None and generation >= record.private.kept_from
            is_wanted = is_wanted and agent.name not in self._written_off
            assert not is_wanted, f"{agent.name} is given back with the only copy of the files of {record}"
        self.given_back += 1
        self.agents.remove(agent)
        self.in_reach.discard(agent.name)
        agent.link = None
        agent.restart(cleanly=False)
        agent.private.clear()
        agent.unsaved.clear()
        self.spare.append(agent)


def _has(agent, shape):
    is_large_enough = agent.cores >= shape.cores and agent.memory >= shape.memory and len(agent.gpus) >= shape.gpus
    return is_large_enough and agent.host not in shape.avoided

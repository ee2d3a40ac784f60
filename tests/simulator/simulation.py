"""One seed's run: random steps under faults whose rates the seed also picks, and then the calm."""

from contextlib import nullcontext
from random import Random
from unittest.mock import patch

from msgspec import Struct, structs

from batchyard.core.jobs import job_operations, job_retry, task_operations
from batchyard.core.pools import pool_operations
from batchyard.core.scheduler import tick
from batchyard.core.tasks import prefetch
from batchyard.model.conditions import UNCONDITIONAL
from batchyard.model.protocol.log_shipping import CAP, Cap
from batchyard.model.records import ErrorReport, TaskState
from batchyard.model.times import DAY, HOUR, MINUTE, SECOND
from tests.simulator.agent import PEER_LOST
from tests.simulator.checks import calm
from tests.simulator.clients.operations import LEADS_ITS_COMMIT, Client
from tests.simulator.clients.rich_client import RichClient
from tests.simulator.clients.run_client import RichRunClient, RunClient
from tests.simulator.clients.sizes import SizeMaker
from tests.simulator.fleet import Fleet
from tests.simulator.shipping import Shipping
from tests.simulator.team import Team
from tests.simulator.world import World

_STEPS = 1_000
_MOST_MACHINES = 5
FIRST_SIZED_SEED = 1_002
FIRST_TEAM_SEED = 7_001


def simulate(seed):
    """Return the world after the run. An exception from it names the seed and the recent steps."""
    simulation = Simulation(seed)
    try:
        # Decisions must be right however readily tasks are sent ahead, so half of the seeds do it at every chance.
        with patch.multiple(prefetch, PROVING_RUNS=0, HORIZON=DAY) if seed % 2 else nullcontext():
            simulation.run()
    except Exception as failure:
        steps = simulation.world.recent_steps
        lines = [f"{time / SECOND:12.3f} {' '.join(map(_describe, step))}" for time, step in steps]
        failure.add_note("\n".join([*lines, f"Seed {seed} failed. Replay it: python -m tests.simulator {seed}"]))
        raise
    finally:
        simulation.world.store.close()
        if shipping := simulation.world.witness.shipping:
            shipping.close()
    return simulation.world


def is_rich(seed):
    """The other seeds keep to the basics, and so go deeper into them."""
    return seed % 5 < 2


def has_runs(seed):
    """Whether most jobs are those of `batchyard run`."""
    return seed % 13 in (2, 6, 7) or (has_fleet(seed) and seed >= FIRST_SIZED_SEED and seed % 4 < 3)


def has_fleet(seed):
    return seed % 7 == 6


def is_elastic(seed):
    return seed % 21 == 6 or seed % 35 == 13


def has_sizes(seed):
    """Whether tasks ask for memory and for shares of GPUs. The tests that search the low seeds do not meet these."""
    return seed >= FIRST_SIZED_SEED and seed % 3 == 0


def has_team(seed):
    """Whether several users share the machines."""
    return seed >= FIRST_TEAM_SEED


def _describe(value):
    """Like str, but without the fields that have their defaults."""
    if isinstance(value, Struct):
        given = [field.name for field in structs.fields(value) if getattr(value, field.name) != field.default]
        shown = (f"{name}={_describe(getattr(value, name))}" for name in given if name != "environment")
        return f"{type(value).__name__}({', '.join(shown)})"
    if isinstance(value, list | tuple):
        return f"[{', '.join(map(_describe, value))}]"
    return "" if value is UNCONDITIONAL else str(value)


class Simulation:
    def __init__(self, seed):
        self.random = random = Random(seed)
        self._refusal_rate = random.choice((0, 0, 0.02, 0.1))
        self._failure_rate = random.choice((0.05, 0.2, 0.5))
        self._has_rushes = random.random() < 0.4
        names = ("one", "two")[: random.choice((1, 1, 2))]
        self.world = (
            Fleet(0, self._refuses, elastic=is_elastic(seed), equip=self._equip)
            if has_fleet(seed)
            else World(names, self._refuses)
        )
        gang_share = random.choice((0, 0.03, 0.1) if self._has_rushes else (0, 0.2, 0.4, 0.4, 0.7))
        self._has_gpus = random.random() < 0.5
        self._sizes = SizeMaker(seed) if has_sizes(seed) else None
        for agent in self.world.agents:
            self._fit_gpus(agent)
        plain, rich = (RunClient, RichRunClient) if has_runs(seed) else (Client, RichClient)
        self.client = (rich if is_rich(seed) else plain)(
            random, self.world, uniform=self._has_rushes, gang_share=gang_share, has_gpus=self._has_gpus
        )
        if self._sizes:
            self.client.sized = self._sizes.sized
        # Stirring is many steps in one.
        self._steps = _STEPS // 2 if gang_share >= 0.2 else _STEPS
        usual = {
            self._request: 20,
            self._burst: 3,
            self._deliver_commands: 40,
            self._deliver_reports: 40,
            self._end_process: 20,
            self._pass_time: 6,
            self.world.connect: 15,
            self._purge: 1,
            self._rush: 2,
            self._expire_prefetch: 1,
            self._write: 3,
            self._complain: 3,
            self._stir_gangs: 12 if gang_share >= 0.2 else 0,
        }
        faults = (
            self._jump_clock,
            self._repeat_report,
            self.world.break_link,
            self._restart_agent,
            self._lose_node,
            self._restart_server,
            self._fail_commit,
            self._end_service,
        )
        self._weights = {step: weight * random.choice((0.5, 1, 2)) for step, weight in usual.items()}
        self._weights |= {fault: random.choice((0, 0.2, 0.6, 2)) for fault in faults}
        if is_rich(seed):
            self._steps = _STEPS * 2 // 5
            self._weights |= {self._end_upload: random.choice((2, 20)), self._fill_disk: random.choice((0, 2, 4))}
            self._weights |= {self._stir_gangs: 12, self._challenge: random.choice((0, 6, 12))}
        if has_runs(seed):
            self._steps = self._steps * 3 // 4
            self._weights |= {self._end_upload: 20, self._discard: 3, self._post_notices: 2, self._submit: 6}
            self._weights |= {self._resume: 4, self._see_through: 4, self._ship_logs: 30, self._write: 20}
            self.world.witness.shipping = Shipping(self.world, random.choice((CAP, CAP, Cap(head=5, tail=12))))
            if not has_fleet(seed):
                self._weights |= {self._stop: random.choice((0, 1)), self._change_machine: random.choice((0, 1))}
            cores = random.choice((1, 2, 4, 4, 5))
            for agent in self.world.agents:
                agent.cores, agent.writes_files = cores, lambda launch: launch.order % 3 == 0
                agent.writes_little = lambda launch: launch.order % 4 != 0
        if has_fleet(seed):
            for _ in range(random.choice((0, 2, 3, 4))):
                self.world.join()
            self._weights |= {self.world.cut_power: random.choice((0.5, 2, 4)), self._return: random.choice((1, 4))}
            self._weights |= {self._join: 1, self._forget: random.choice((0, 1)), self._fall_idle: is_elastic(seed)}
        if has_team(seed):
            self.world.team = Team(seed, self.world)
            self._weights |= {self.world.team.change_a_user: 2}

    def run(self):
        world = self.world
        world.apply(pool_operations.add_pool, self.client.pool_spec())
        world.apply(job_operations.add_job, self.client.job_spec())
        for step in self.random.choices(list(self._weights), list(self._weights.values()), k=self._steps):
            if world.agents:
                step(self.random.choice(world.agents))
            else:
                self.random.choice((self._request, self._request, self._pass_time, self._join, self._return))(None)
        self._refusal_rate, world.next_commit_fails = 0, False
        if isinstance(world, Fleet):
            # Each machine that is down returns or is forgotten, and others come as they are needed.
            for agent in list(world.down):
                self.random.choice((world.bring_back, world.forget))(agent)
            world.autoscales = True
            world.apply(tick)
            world.provide()
        calm.wind_down(world)

    def _refuses(self):
        return self.random.random() < self._refusal_rate

    def _request(self, agent):
        operation, arguments = self.client.request()
        self.world.apply(operation, *arguments)

    def _burst(self, agent):
        """Several events share a commit, as they do in a busy service."""
        with self.world.one_commit():
            self._request(agent)
            for _ in range(self.random.randint(1, 4)):
                self._deliver_reports(agent)
                operation, arguments = self.client.request()
                if operation not in LEADS_ITS_COMMIT and not self._hides_a_result(operation, arguments):
                    self.world.apply(operation, *arguments)

    def _hides_a_result(self, operation, arguments):
        """The checks see only commits, so they would miss the result of a task that is requeued in the same one."""
        if operation is not job_retry.requeue_task:
            return False
        view, jobs = self.world.view, self.world.core.state.jobs_by_key
        return any(
            (view.jobs[task.job].spec.id.lower(), task.id.lower()) == tuple(map(str.lower, arguments))
            for task in view.tasks.values()
            if task.state is not TaskState.COMPLETED and task.job in jobs and task.key not in jobs[task.job].tasks
        )

    def _deliver_commands(self, agent):
        for _ in range(self.random.randint(1, len(agent.link.commands)) if agent.link and agent.link.commands else 0):
            self.world.deliver_commands(agent)

    def _deliver_reports(self, agent):
        if agent.link and agent.link.reports:
            self.world.deliver_reports(agent, self.random.randint(1, len(agent.link.reports)))

    def _end_process(self, agent):
        if processes := agent.workers + agent.dying:
            self._end(agent, self.random.choice(processes))

    def _end(self, agent, process):
        if self._sizes and not process.dying and self._sizes.runs_out(process.launch):
            self.world.end(agent, process, out_of_memory=True)
            return
        exit_code = self.random.choice((1, 2, 139)) if self.random.random() < self._failure_rate else 0
        stderr = self.random.choice((PEER_LOST, "ValueError: the loss is NaN"))
        self.world.end(agent, process, exit_code, linger=self.random.random() < 0.4, stderr=stderr)

    def _stir_gangs(self, agent):
        """An attempt takes many round trips, which the other steps would seldom see through."""
        if self.random.random() < 0.5:
            self.world.apply(*self.client.rivals())
        self._pass_time(agent)
        for _ in range(4):
            agent = self.random.choice(self.world.agents or [agent])
            self._deliver_commands(agent)
            for _ in range(self.random.choice((0, 0, 1, 3))):
                self._end_process(agent)
            self._deliver_reports(agent)

    def _challenge(self, agent):
        for request in self.client.challenge():
            self.world.apply(*request)

    def _submit(self, agent):
        for request in self.client.submission():
            self.world.apply(*request)

    def _see_through(self, agent):
        """Jobs must end for their successors and notices to matter."""
        for _ in range(6):
            self._deliver_commands(agent)
            self._end_process(agent)
            self._end_upload(agent)
            self._deliver_reports(agent)

    def _ship_logs(self, agent):
        shipping = self.world.witness.shipping
        self.random.choice((shipping.ask, shipping.store))(agent)

    def _discard(self, agent):
        self.world.discard()

    def _post_notices(self, agent):
        self.world.post_notices("it is away" if self.random.random() < self._failure_rate else None)

    def _stop(self, agent):
        self.world.stop()

    def _resume(self, agent):
        if self.world.settings.paused:
            self.world.resume()

    def _change_machine(self, agent):
        self.world.restart_agent(agent, cleanly=True)
        agent.uid = self.random.choice((1000, 1000, 1000, 0))
        # The default pool goes by the one machine that the local engine has.
        if len(self.world.agents) == 1:
            agent.cores = self.random.choice((1, 2, 4, 5))

    def _equip(self, agent):
        agent.cores, agent.writes_files = self.random.choice((1, 2, 4, 5)), lambda launch: launch.order % 3 == 0
        agent.writes_little = lambda launch: launch.order % 4 != 0
        self._fit_gpus(agent)

    def _join(self, agent):
        if len(self.world.agents + self.world.spare) < _MOST_MACHINES:
            self.world.join()

    def _return(self, agent):
        """Perhaps with other cores and GPUs, and without a node's files."""
        if self.world.down:
            agent = self.random.choice(self.world.down)
            if self.random.random() < 0.3:
                self._equip(agent)
            if agent.disk and self.random.random() < 0.2:
                self.world.lose_node(agent, self.random.choice(list(agent.disk)))
            self.world.bring_back(agent)

    def _forget(self, agent):
        self.world.forget(self.random.choice([agent, *self.world.down]))

    def _fall_idle(self, agent):
        """All work ends, and nothing happens for long enough that machines go back."""
        self.world.exchange(ends=lambda agent: agent.dying or agent.workers[:1] * (self.random.random() < 0.9))
        self.world.now += MINUTE
        self.world.apply(tick)

    def _end_upload(self, agent):
        if agent.uploads:
            fails = self.random.random() < self._failure_rate
            self.world.end_upload(agent, self.random.choice(list(agent.uploads)), fails=fails)

    def _fill_disk(self, agent):
        self.world.fill_disk(agent, full=self.random.random() < 0.25)

    def _write(self, agent):
        if agent.workers:
            agent.write(self.random.choice(agent.workers), "one more step")

    def _complain(self, agent):
        if agent.services:
            service = self.random.choice(agent.services)
            rank = self.random.choice((None, *range(len(service.launch.coordinator_config.peers))))
            self.world.complain(
                agent, service, ErrorReport(message="Late.", fatal=self.random.random() < 0.6, rank=rank)
            )

    def _end_service(self, agent):
        if agent.services:
            self.world.end(agent, self.random.choice(agent.services), self.random.choice((0, 1)))

    def _fit_gpus(self, agent):
        if self._has_gpus:
            agent.gpus = tuple(self.random.sample("01234", self.random.choice((0, 2, 3, 4, 4))))
        if self._sizes:
            self._sizes.equip(agent)

    def _rush(self, agent):
        """A flood of short tasks, which is what starts prefetching."""
        if self._has_rushes:
            self.world.apply(task_operations.add_tasks, *self.client.flood())
            for _ in range(16):
                self._deliver_commands(agent)
                if agent.workers:
                    self.world.end(agent, self.random.choice(agent.workers))
                self._deliver_reports(agent)

    def _expire_prefetch(self, agent):
        agent.give_back()

    def _pass_time(self, agent):
        self.world.now += self.random.randrange(2 * SECOND)
        if (wake := self.world.core.next_wake) is not None and wake <= self.world.now:
            self.world.apply(tick)

    def _purge(self, agent):
        self.world.purge(3)

    def _jump_clock(self, agent):
        self.world.now += self.random.choice((-MINUTE, MINUTE, MINUTE, 20 * MINUTE, 2 * HOUR, 8 * DAY))

    def _repeat_report(self, agent):
        if agent.link and agent.history:
            agent.link.reports.append([agent.history[-1], self.random.choice(agent.history)])

    def _restart_agent(self, agent):
        self.world.restart_agent(agent, cleanly=self.random.random() < 0.4)
        if self.random.random() < 0.3:
            self._fit_gpus(agent)

    def _lose_node(self, agent):
        if agent.disk:
            self.world.lose_node(agent, self.random.choice(list(agent.disk)))
            self.random.choice((self._restart_agent, self.world.break_link))(agent)

    def _restart_server(self, agent):
        self.world.restart_server()

    def _fail_commit(self, agent):
        self.world.next_commit_fails = True

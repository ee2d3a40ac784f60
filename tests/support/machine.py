"""Drives the coordination service's `Coordinator` by hand."""

from batchyard.model.protocol.coordinator import CoordinatorConfig, GangStatus, Peer
from batchyard.model.records import ErrorReport
from batchyard.model.specs.gangs import Framework
from batchyard.model.times import SECOND
from batchyard.training.coordination.calls import Call, CallError, CallFailure
from batchyard.training.coordination.coordinator import Coordinator
from batchyard.training.coordination.roster import Policy
from batchyard.training.hosted import coordinator_for


def peers(background=(), **roles):
    named = [(role, index) for role, count in roles.items() for index in range(count)]
    return tuple(
        Peer(role=role, index=index, node_id=f"n{rank}", address=f"h{rank}:70", background=role in background)
        for rank, (role, index) in enumerate(named)
    )


def coordinator_config(members, framework=Framework.JAX, address="", startup_timeout=300):
    return CoordinatorConfig(
        address=address,
        attempt=1,
        framework=framework,
        hosted=True,
        startup_timeout=int(startup_timeout * SECOND),
        peers=members,
    )


def stock(count, **policy):
    return Driver(Coordinator(peers(worker=count), Policy(**policy), 1))


def hosted(framework=Framework.JAX, background=(), **roles):
    return Driver(coordinator_for(coordinator_config(peers(background, **roles), framework)))


class Asked:
    def __init__(self, deadline):
        self.answers = []
        self.call = Call(self.answers.append, deadline)

    @property
    def code(self):
        if not self.answers:
            return "waits"
        (answer,) = self.answers
        return answer.code.name if isinstance(answer, CallFailure) else "OK"

    @property
    def message(self):
        return self.answers[0].message


class Driver:
    def __init__(self, coordinator):
        self.coordinator, self.members = coordinator, coordinator.roster.members
        self._effects = []

    def ask(self, step, *arguments, deadline=None, **options):
        """For a step that takes a call."""
        asked = Asked(deadline)
        self.coordinator.track(asked.call)
        try:
            self.coordinator.check_open()
            step(asked.call, *arguments, **options)
        except CallError as error:
            asked.call.answer(error.failure)
        return asked

    def do(self, step, *arguments, **options):
        """For a step that answers at once."""
        return self.ask(lambda call: call.answer(step(*arguments, **options)))

    def register(self, rank, incarnation=1, is_jax=True, **options):
        return self.ask(
            self.coordinator.registration.register, self.members[rank], incarnation, is_jax=is_jax, **options
        )

    def start(self, **options):
        calls = [self.register(task.rank, **options) for task in self.coordinator.roster.tasks]
        assert {call.code for call in calls} == {"OK"}
        return self

    def wait_for_all(self, rank, *devices):
        return self.ask(self.coordinator.registration.wait_for_all, self.members[rank], devices)

    def heartbeat(self, rank, incarnation=1):
        return self.do(self.coordinator.health.heartbeat, self.members[rank], incarnation)

    def report(self, rank, code, message):
        return self.do(self.coordinator.health.report, self.members[rank], code, message)

    def poll(self, rank):
        return self.ask(self.coordinator.health.poll, self.members[rank])

    def shut_down(self, rank):
        return self.ask(self.coordinator.registration.shut_down, self.members[rank])

    def barrier(self, rank, name="b", counter=0, ranks=(), timeout=30):
        listed = [self.members[other] for other in ranks]
        return self.ask(self.coordinator.barriers.wait, self.members[rank], name, counter, listed, timeout)

    def member_barrier(self, rank, name="b", roles=(), timeout=None):
        return self.ask(self.coordinator.member_barriers.wait, rank, name, roles, timeout)

    def update(self, **status):
        self.coordinator.update(GangStatus(**status), "2030-01-01T00:00:00+00:00")

    def wait(self, seconds):
        self.coordinator.advance(self.coordinator.roster.timers.now + seconds)

    def effects(self, kind):
        self._effects += self.coordinator.take_effects()
        return [effect for effect in self._effects if isinstance(effect, kind)]

    @property
    def error_reports(self):
        return self.effects(ErrorReport)

"""No input to any route gives a 500. BATCHYARD_FUZZ_SEEDS=1-20 runs more seeds than the one of CI."""

import os
from random import Random

import pytest

from tests.fuzz.caller import Caller
from tests.fuzz.generator import OPERATIONS, SEGMENT, Generator, body_kind
from tests.fuzz.scene import Scene
from tests.support.server import ServerProcess

FIRST, LAST = map(int, os.environ.get("BATCHYARD_FUZZ_SEEDS", "0-0").split("-"))
# They need an unused ticket, a deletion that has failed, and a machine that is down.
ONLY_REFUSED = {
    ("POST", "/ui/session"),
    ("POST", "/certificates{key}/canceldelete"),
    ("DELETE", "/batchyard/v1/machines/{machine}"),
}


class Trial:
    def __init__(self, server, seed):
        self.caller, self.random = Caller(server), Random(seed)
        self.caller.log_in()
        self.scene = Scene(self.caller)
        self.standing = self.scene.standing()
        self.generator = Generator(self.random, self.scene, server.key)
        self.faults, self.generated = [], 0

    def send(self, *request):
        reply = self.caller.send(*request)
        if reply.status >= 500:
            self.faults.append(f"{reply.status}: {request!r:.2000}")
        return reply

    def exercise(self, method, route, handler):
        """Odd requests, and then plain ones until the handler is known to have been reached."""
        names = self.scene.names_for(method, route, self.standing)
        odd, is_reached = 16 if body_kind(handler) else 8 if method == "GET" else 4, (method, route) in ONLY_REFUSED
        for number in range(odd + 100):
            if number >= odd and is_reached:
                return
            self.generated += 1
            if self.send(*self.generator.request(method, route, handler, names, plain=number >= odd)).status < 400:
                is_reached = True
                if self.random.random() < 0.1:
                    names = self.scene.names_for(method, route, self.standing)
        self.faults.append(f"{method} {route} refused everything")

    def read_back(self):
        """Every list, and every address that reads one of its items."""
        self._read({})
        for schedule in self._ids("/jobschedules"):
            self._read({"schedule": schedule})
        for outer, inner in (("pool", "node"), ("job", "task")):
            for owner in self._ids(f"/{outer}s"):
                self._read({outer: owner})
                for item in self._ids(f"/{outer}s/{owner}/{inner}s"):
                    self._read({outer: owner, inner: item})

    def _ids(self, path):
        """But for the scene's own, which hold nothing generated."""
        ids = [item["id"] for item in self.send("GET", path).json.get("value", [])]
        return [each for each in ids if each not in ("done", "waiting", "failed")]

    def _read(self, names):
        for method, route, _ in OPERATIONS:
            if method == "GET" and set(SEGMENT.findall(route)) == set(names):
                self.send(method, route.format_map(names), None, {"$expand": "stats"})


@pytest.mark.slow
@pytest.mark.parametrize("seed", range(FIRST, LAST + 1))
def test_no_request_fails_the_server_now_or_after_a_restart(tmp_path, seed):
    with ServerProcess(tmp_path / "data", "--gpus", "0") as server:
        trial = Trial(server, seed)
        for operation in OPERATIONS:
            trial.exercise(*operation)
        assert server.stop() == 0
        server.start()
        # One of the requests has logged out.
        trial.caller.log_in()
        trial.read_back()
        trial.caller.ok("GET", "/health")
    logs = [server.log, *server.data.glob("**/*.log")]
    print(f"{trial.generated} generated requests of {trial.caller.sent}, for {len(OPERATIONS)} operations")
    assert not trial.faults, "\n".join(trial.faults)
    assert [log for log in logs if "Traceback" in log.read_text(errors="replace")] == []

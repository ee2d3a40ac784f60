"""Drives the Ray engine, on one Ray that lasts for the whole run."""

import contextlib
import os
import shutil
import socket
import sys
import threading

import ray

from batchyard.engines.ray.driver.cluster import RayCluster, actor_name
from batchyard.engines.ray.driver.direct import DirectEngine
from batchyard.engines.ray.frames import DriverSettings
from batchyard.engines.ray.hosts import fetch_hosts
from batchyard.engines.ray.setup.launching import RayNode
from batchyard.model.protocol.fleet import Fleet, KnownMachine
from tests.engines.harness import Machine
from tests.support.waiting import wait_for

# Under xdist each worker has a Ray of its own.
PORT = 6379 + int(os.environ.get("PYTEST_XDIST_WORKER", "gw0").removeprefix("gw"))
ADDRESS = f"127.0.0.1:{PORT}"
CLUSTER_ID = "tests"


@contextlib.contextmanager
def one_host_cluster(directory):
    assert [name for _, name in socket.if_nameindex()] == ["lo"], "Run Ray under tests/support/offline.sh."
    (directory / "token").write_text(secret := os.urandom(16).hex())
    # With this file Ray asks no cloud for its metadata.
    (directory / "ray_bootstrap_config.yaml").write_text("{}")
    options = ["--head", f"--port={PORT}", "--include-dashboard=false", "--num-cpus=1", "--num-gpus=2"]
    options += ['--resources={"batchyard_node": 1}', "--labels=vm-size=small"]
    variables = {"HOME": str(directory), "BATCHYARD_MACHINE_DIR": str(directory / "machine")}
    node = RayNode(directory, options, variables | {"CUDA_VISIBLE_DEVICES": "5,3"})
    node.certify(secret, "127.0.0.1")
    try:
        node.start(threading.Event())
        ray.init(ADDRESS, log_to_driver=False)
        yield
    finally:
        ray.shutdown()
        node.end()


@contextlib.contextmanager
def second_host(directory, machine_directory):
    """It has two cores, where the first has one."""
    directory.mkdir()
    shutil.copy(os.environ["RAY_AUTH_TOKEN_PATH"], directory / "token")
    options = [f"--address={ADDRESS}", "--node-ip-address=127.0.0.2", "--num-cpus=2", "--num-gpus=0"]
    node = RayNode(directory, options, {"BATCHYARD_MACHINE_DIR": str(machine_directory)})
    node.certify((directory / "token").read_text(), "127.0.0.2")
    try:
        node.start(threading.Event())
        yield
    finally:
        node.end()


class RayMachine(Machine):
    """Tests share one actor, as a new one takes a second. Each gives it its own directory and surroundings."""

    head = ADDRESS

    def __init__(self, directory):
        super().__init__(directory)
        self.losses = []
        self.cluster = RayCluster(f"batchyard-{CLUSTER_ID}", shared=False)

    def reported(self, machine, reports):
        self.name = machine
        super().reported(machine, reports)

    def lost(self, machine):
        self.losses.append(machine)

    def ray_hosts(self):
        return self._call(fetch_hosts())

    def host(self):
        (host,) = (each for each in self.ray_hosts().values() if "batchyard_node" in each.resources)
        return host

    def actor(self):
        return self._call(self.cluster.create(self.host()))

    def in_actor(self, function):
        return ray.get(self.actor().__ray_call__.remote(function))

    def start(self, **options):
        variables = {name: os.environ.get(name, "") for name in ("PATH", "PYTHONPATH", "BATCHYARD_NO_CGROUPS")}
        variables["BATCHYARD_MACHINE_DIR"], executable = str(self.directory), sys.executable

        def adopt_surroundings(_):
            os.environ.update(variables)
            sys.executable = executable

        self.in_actor(adopt_surroundings)
        self.start_engine(**options)
        return self.next_hello()

    def next_hello(self, *machines, wanted=()):
        count = len(self.hellos)
        self.provide(*machines, wanted=wanted)
        return wait_for(lambda: self.hellos[count:])[0]

    def known(self, **fields):
        """This machine as the core would keep it."""
        hello = self.hellos[-1]
        return KnownMachine(name=self.name, host=hello.host, lease_seconds=hello.lease_seconds, **fields)

    def start_engine(self, *, kind=DirectEngine, lease_seconds=60, shared=False):
        """A RayEngine runs a DirectEngine in a process of its own, which takes seconds to start."""
        self.engine = kind(
            DriverSettings(
                address=ADDRESS, node_ip=None, cluster_id=CLUSTER_ID, lease_seconds=lease_seconds, shared=shared
            )
        )
        self._call(self.engine.start(self))

    def provide(self, *machines, wanted=()):
        self.loop.call_soon_threadsafe(self.engine.provide, Fleet(machines=machines, wanted=tuple(wanted)))

    def hosts(self):
        return self._call(self.engine.hosts())

    def actor_names(self):
        return self._call(self.cluster.names())

    def free_resources(self):
        return set(ray.available_resources())

    def pending_shapes(self):
        return [each["bundles"][0] for each in ray.util.placement_group_table().values() if each["state"] == "PENDING"]

    def kill_actors(self):
        for name in self.actor_names():
            ray.kill(self._call(self.cluster.find(name)))

    def _end_agent(self):
        if self.actor_names() == {actor_name(self.host().id)} and "CPU" in self.free_resources():
            wait_for(lambda: ray.get(self.actor().dismiss.remote()))
        else:
            self.kill_actors()

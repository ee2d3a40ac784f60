"""A task's directories on several machines, which have nothing in common but a real server's storage."""

import asyncio
import ctypes
import json
import os
import shutil
import subprocess
from pathlib import Path

import msgspec
import pytest
from msgspec.structs import replace

from batchyard.agent.errors import RefusalError
from batchyard.agent.files.directories import Nodes
from batchyard.agent.files.trash import Trash
from batchyard.agent.private import moving
from batchyard.agent.private.collection import Collection
from batchyard.agent.private.refresh import Refresh
from batchyard.agent.private.workspace import Workspace
from batchyard.agent.process.transfers import TransferRunner
from batchyard.model import tokens
from batchyard.model.protocol.messages import Collect, Launch, PrivateDirectory, Save
from batchyard.model.protocol.transfers import Restore, Transfer, TransferResult
from batchyard.model.settings import StorageAccess
from batchyard.transfer import directories, dispatch
from batchyard.transfer.faults import Cause, RemoteError
from batchyard.transfer.web import Web
from tests.api.raw import Api
from tests.support.folders import contents
from tests.support.waiting import wait_for

pytestmark = pytest.mark.slow


class Transfers(TransferRunner):
    """Without the process, which would take most of a test's time."""

    def __init__(self, storage):
        self.web, self.files, self.cuts_restore = Web(storage), 0, False

    async def attempt(self, transfer, variables=None):
        sent = msgspec.convert(json.loads(json.dumps(msgspec.to_builtins(transfer))), Transfer, str_keys=True)
        result = msgspec.json.decode(msgspec.json.encode(dispatch.run(sent, self.web)), type=TransferResult)
        self.files += result.files
        if self.cuts_restore and isinstance(transfer, Restore):
            raise InterruptedError
        return result


class Task:
    """Plays the core. A try's `layout` gives the machine of each directory, by its rank."""

    def __init__(self, root, private, transfers):
        self.private, self.transfers, self.number, self.layout = private, transfers, 0, {}
        self._root, self._trash, self.is_gang = root, Trash(root / "trash"), False

    def begin(self, layout, *, lost=""):
        if self.number and len({*layout.values(), *self.layout.values()}) > 1:
            for machine in sorted(set(self.layout.values()).difference(lost)):
                self.save(machine)
            generation = self.private.generation + bool(lost)
            self.private = replace(self.private, moved=self.number + 1, is_stored=True, generation=generation)
        self.number, self.layout = self.number + 1, layout
        for rank, machine in layout.items():
            launch, workspace = self._launch(rank), self._workspace(machine)
            os.close(workspace.provide(launch.private))
            asyncio.run(
                Refresh(workspace, Nodes(self._root / "nodes", self._trash), self.transfers, launch, None).run({})
            )

    def save(self, machine, private=None, number=None):
        order = Save(order=1, private=private or self.private, try_number=number or self.number)
        with self._workspace(machine).open_folder(order.private) as folder:
            asyncio.run(moving.save(self._workspace(machine), self.transfers, folder, order))

    def collect(self, *patterns):
        """Returns the outputs."""
        self._catch_up()
        for rank, machine in self.layout.items():
            order, workspace = Collect(order=1, launch=self._launch(rank), patterns=patterns), self._workspace(machine)
            with workspace.open_folder(order.launch.private) as folder:
                collected = asyncio.run(
                    Collection(workspace, self.transfers, None, order, None, {}, "/none").run(folder)
                )
            assert collected.failure is None
        return contents(self.storage / "1")

    def run(self, script, rank=0):
        subprocess.run(["sh", "-ec", script], cwd=self.working(rank), check=True)

    def working(self, rank=0):
        return self._workspace(self.layout[rank]).working(self._launch(rank).private)

    def files(self, rank=0):
        return contents(self.working(rank))

    def _catch_up(self):
        """The server takes outputs only from the try that it sees running."""
        tries = self._root / "tries"
        while (begun := len(tries.read_text())) < self.number:
            (self._root / "end").touch()
            wait_for(lambda: len(tries.read_text()) > begun)

    def _launch(self, rank):
        local = tuple(each for each, machine in self.layout.items() if machine == self.layout[rank])
        return Launch(
            order=1,
            node_id="node",
            directory="",
            arguments=[],
            environment={},
            directory_variables={},
            try_number=self.number,
            rank=rank if self.is_gang else None,
            private=replace(self.private, rank=rank, ranks=tuple(self.layout), local_ranks=local),
        )

    def _workspace(self, machine):
        return Workspace(self._root / machine, self._trash)


@pytest.fixture
def task(server, unique_id, tmp_path):
    """The server runs a stand-in for it, which writes nothing."""
    job, place = unique_id(), tmp_path / "place"
    script = f"pwd -P > {place}; cd {tmp_path}; echo >> tries; until rm end; do sleep 0.02; done 2>&-; false"
    stand_in = {"id": "1", "commandLine": f"sh -c '{script}'", "constraints": {"maxTaskRetryCount": -1}}
    api = Api(server)
    api.create("/jobs", id=job, poolInfo={"poolId": "default"}, run={})
    api.create(f"/jobs/{job}/tasks", **stand_in)
    wait_for(lambda: (tmp_path / "tries").exists() and (tmp_path / "tries").read_text())
    *_, job_folder, task_folder, _ = Path(place.read_text()).parts
    job_key, key = int(job_folder.split(".")[-1]), int(task_folder.split(".")[-2])
    private = PrivateDirectory(job=job_key, job_id=job, task=key, task_id="1", outputs_folder=f"{job}-{job_key}")
    token = tokens.mint(tokens.secret_of(server.key), tokens.STORAGE_SCOPE)
    made = Task(tmp_path, private, Transfers(StorageAccess(endpoint=server.endpoint, token=token)))
    made.storage = server.data / "storage/containers/batchyard-outputs" / private.outputs_folder
    yield made
    api.request("POST", f"/jobs/{job}/terminate", {})


@pytest.fixture
def modes_apply(task):
    """Even to root, in this thread and those that it starts."""
    libc, header, sets = ctypes.CDLL(None), (ctypes.c_uint32 * 2)(0x20080522, 0), (ctypes.c_uint32 * 6)()
    assert libc.capget(header, sets) == 0
    effective = sets[0]
    sets[0] &= ~0b110  # CAP_DAC_OVERRIDE and CAP_DAC_READ_SEARCH
    assert libc.capset(header, sets) == 0
    yield
    sets[0] = effective
    assert libc.capset(header, sets) == 0


def test_a_directory_arrives_with_its_times_modes_links_and_odd_names(task):
    task.begin({0: "a"})
    task.run("mkdir -p d/empty; echo x > d/f; chmod 750 d/f; touch -d @5 d/f")
    task.run("ln -s $PWD/d/f last; echo y > $(printf '\\377')")
    task.begin({0: "b"})
    status, working = (task.working() / "d/f").stat(), task.working()
    assert (status.st_mtime, status.st_mode & 0o777, os.readlink(working / "last")) == (5, 0o750, "d/f")
    assert ((working / "d/empty").is_dir(), (working / "\udcff").read_text()) == (True, "y\n")


def test_on_a_machine_that_it_has_been_on_only_the_changes_are_copied(task):
    task.begin({0: "a"})
    task.run("echo big > data; echo 1 > ckpt; mkdir old; echo 1 > old/f; echo 1 > kind")
    task.begin({0: "b"})
    task.run("echo 2 > ckpt; rm -r old kind; mkdir kind; echo 2 > kind/f")
    task.transfers.files = 0
    task.begin({0: "a"})
    assert (task.files(), (task.working() / "old").exists()) == (
        {"data": "big\n", "ckpt": "2\n", "kind/f": "2\n"},
        False,
    )
    assert task.transfers.files == 2 + 2
    assert len(list(task.storage.glob(".saved/*/files/*"))) == 3


def test_a_file_replaced_by_one_of_its_size_and_time_is_copied(task):
    task.begin({0: "a"})
    task.run("echo 1 > f; echo 2 > g; touch -d @5 f g")
    task.begin({0: "b"})
    task.run("mv g f")
    task.begin({0: "a"})
    assert task.files() == {"f": "2\n"}


def test_a_restore_that_is_cut_short_commits_no_older_checkpoint(task):
    for machine, step in (("a", 1), ("b", 2)):
        task.begin({0: machine})
        task.run(f"echo {step} > ckpt")
        task.collect("ckpt")
    task.transfers.cuts_restore = True
    with pytest.raises(InterruptedError):
        task.begin({0: "a"})
    assert (task.files(), task.collect("ckpt")) == ({"ckpt": "1\n"}, {"ckpt": "2\n"})
    task.save("a")
    task.transfers.cuts_restore = False
    task.begin({0: "a"})
    assert task.files() == {"ckpt": "2\n"}


def test_outputs_are_not_uploaded_again_for_a_move(task):
    task.begin({0: "a"})
    task.run("echo 1 > out; echo 1 > other")
    task.collect("out")
    task.save("a")
    assert task.transfers.files == 1


def test_after_a_loss_a_task_gets_its_outputs_and_the_saved_files_that_it_had_not_changed(task):
    task.begin({0: "a"})
    task.run("echo 1 | tee out same removed")
    task.begin({0: "b"})
    task.run("echo 2 > out; rm removed")
    task.collect("out")
    task.begin({0: "c"}, lost="b")
    assert task.files() == {"out": "2\n", "same": "1\n"}


def test_a_returning_machines_copy_neither_replaces_newer_work_nor_is_deleted(task):
    task.begin({0: "a"})
    task.run("echo 1 | tee ckpt only")
    stale, place = task.private, task.working()
    task.begin({0: "b"}, lost="a")
    task.run("echo 2 > ckpt")
    task.save("a", stale, 1)
    task.begin({0: "a"})
    assert (task.files(), contents(place)) == ({"ckpt": "2\n"}, {"ckpt": "1\n", "only": "1\n"})


def test_a_directory_is_left_alone_if_its_stored_copy_has_been_deleted(task):
    task.begin({0: "a"})
    task.run("echo 1 > f")
    task.save("a")
    shutil.rmtree(task.storage)
    task.private = replace(task.private, moved=2, is_stored=True)
    task.begin({0: "a"})
    assert task.files() == {"f": "1\n"}


def test_a_save_that_cannot_be_whole_changes_nothing(task):
    task.begin({0: "a"})
    task.run("echo 1 > f")
    task.save("a")
    task.run(f"echo 2 > f; mkdir -p {'/'.join(['d' * 250] * 5)}")
    with pytest.raises(RefusalError) as refusal:
        task.save("a")
    task.begin({0: "b"}, lost="a")
    assert (refusal.value.failure.code, task.files()) == ("FileUploadMiscError", {"f": "1\n"})


@pytest.mark.parametrize("machines", ["aa aa aa", "ab ab ab", "ab ba ab", "aa ab bb", "ab cc ca"])
def test_a_gangs_directories_agree_by_one_rule_wherever_they_lie(task, machines):
    task.is_gang = True
    first, second, third = (dict(enumerate(each)) for each in machines.split())
    task.begin(first)
    task.run("mkdir c1; echo 1 | tee c1/model shared; echo zero > log")
    task.run("mkdir -p c1; echo 1 > c1/rng; rm -f log; echo one > log", 1)
    task.begin(second)
    both = {"c1/model": "1\n", "c1/rng": "1\n", "shared": "1\n"}
    assert (task.files(0), task.files(1)) == (both | {"log": "zero\n"}, both | {"log": "one\n"})
    task.run("rm -r c1; echo 2 > c2")
    task.run("echo 2 > shared", 1)
    task.begin(third)
    both = {"c2": "2\n", "shared": "2\n"}
    assert (task.files(0), task.files(1)) == (both | {"log": "zero\n"}, both | {"log": "one\n"})
    task.run("echo 3 > c2", 1)
    assert task.collect(".") == {"c2": "3\n", "shared": "2\n", "log": "zero\n", "member-1/log": "one\n"}


@pytest.mark.parametrize("machines", ["aa aa", "ab ab", "ab ba", "ab cc"])
def test_the_folders_of_a_gangs_checkpoints_keep_their_order_in_time(task, machines):
    task.is_gang = True
    first, second = (dict(enumerate(each)) for each in machines.split())
    task.begin(first)
    task.run("for n in 8 12; do mkdir c$n; touch c$n/model; touch -d @$n c$n; done")
    task.run("for n in 4 8 12; do mkdir c$n; touch c$n/rng; touch -d @$n c$n; done", 1)
    task.begin(second)
    for rank in (0, 1):
        assert {each.name: each.stat().st_mtime for each in task.working(rank).iterdir()} == {
            "c4": 4,
            "c8": 8,
            "c12": 12,
        }


@pytest.mark.parametrize("machines", ["aa aa", "ab ab", "ab ba"])
def test_a_half_written_checkpoint_is_the_same_for_all_ranks_and_comes_back_once_when_rewritten(task, machines):
    task.is_gang = True
    first, second = (dict(enumerate(each)) for each in machines.split())
    task.begin(first)
    task.run("mkdir c; printf ha > c/model")
    task.run("mkdir c; echo 1 > c/rng-1", 1)
    task.begin(second)
    assert task.files(0) == task.files(1) == {"c/model": "ha", "c/rng-1": "1\n"}
    task.run("echo 2 | tee c/model c/rng-0")
    task.run("echo 2 > c/rng-1", 1)
    assert task.collect(".") == {"c/model": "2\n", "c/rng-0": "2\n", "c/rng-1": "2\n"}


def test_a_rank_that_shared_a_directory_for_a_try_gets_its_own_file_back(task):
    task.is_gang = True
    task.begin({0: "a", 1: "b"})
    task.run("echo zero > log")
    task.run("echo one | tee log state", 1)
    task.begin({0: "c"})
    task.run("echo new > state")
    task.begin({0: "a", 1: "b"})
    assert task.files(1) == {"log": "one\n", "state": "new\n"}


def test_a_gang_that_lost_a_machine_goes_on_from_what_the_others_have(task):
    task.is_gang = True
    task.begin({0: "a", 1: "b"})
    task.run("echo 1 | tee old log")
    task.run("echo one > log", 1)
    task.begin({0: "a", 1: "b"})
    task.run("rm old; echo 2 > new")
    task.begin({0: "a", 1: "c"}, lost="b")
    assert (task.files(0), task.files(1)) == ({"new": "2\n", "log": "1\n"}, {"new": "2\n", "log": "one\n"})


def test_folders_that_cannot_be_written_to_arrive(task, modes_apply):
    task.begin({0: "a"})
    task.run("mkdir -p cache/v1; echo 1 > cache/v1/f; ln -s f cache/v1/last; chmod -R a-w cache")
    task.begin({0: "b"})
    assert (task.working() / "cache/v1/last").read_text() == "1\n"
    task.run("chmod -R u+w cache; echo 2 > cache/v1/f; mkdir cache/v2; echo 2 > cache/v2/f; chmod -R a-w cache")
    task.begin({0: "a"})
    assert [(task.working() / "cache" / name).read_text() for name in ("v1/last", "v2/f")] == ["2\n", "2\n"]


def test_a_file_that_its_owner_cannot_read_arrives_as_it_is(task, modes_apply):
    task.begin({0: "a"})
    task.run("echo 1 > lock; chmod 200 lock")
    left = task.working() / "lock"
    task.begin({0: "b"})
    arrived = task.working() / "lock"
    assert [(each.stat().st_mode & 0o777, each.stat().st_size) for each in (left, arrived)] == [(0o200, 2)] * 2


@pytest.fixture
def puts(task, monkeypatch):
    """The addresses to which the task's transfers upload."""
    addresses, request = [], task.transfers.web.request

    def note(method, address, *rest):
        addresses.extend([address] * (method == "PUT"))
        return request(method, address, *rest)

    monkeypatch.setattr(task.transfers.web, "request", note)
    return addresses


def test_small_outputs_go_with_their_commit_and_only_a_large_one_has_a_request_of_its_own(task, puts):
    task.begin({0: "a"})
    task.run("mkdir d; echo 1 > d/one; : > empty; yes | head -c 65536 > small; yes | head -c 65537 > large")
    assert task.collect(".") == task.files()
    assert [address.endswith("large") for address in puts] == [True, False]


def test_many_small_outputs_go_in_batches(task, puts, monkeypatch):
    monkeypatch.setattr(directories, "_MOST_ENCLOSED_FILES", 40)
    task.begin({0: "a"})
    task.run("for n in $(seq 100); do echo $n > $n; done")
    assert task.collect(".") == {str(n): f"{n}\n" for n in range(1, 101)}
    assert len(puts) == 3


def test_a_batch_that_is_refused_fails_the_upload_and_stops_no_other(task, monkeypatch):
    request = task.transfers.web.request

    def refuse_batches(method, address, headers, body=None):
        if body and json.loads(body[0]).get("hasMore"):
            raise RemoteError(Cause.OTHER, "no room")
        return request(method, address, headers, body)

    monkeypatch.setattr(directories, "_MOST_ENCLOSED_FILES", 2)
    monkeypatch.setattr(task.transfers.web, "request", refuse_batches)
    task.begin({0: "a"})
    task.run("echo a > a; echo b > b; echo c > c")
    with pytest.raises(AssertionError, match="no room"):
        task.collect(".")
    assert contents(task.storage / "1") == {"c": "c\n"}
    assert set(task.files()) == {"a", "b", "c"}


@pytest.mark.parametrize("second", ["a", "b"])
def test_a_write_that_keeps_size_and_time_follows_the_task(task, second):
    task.begin({0: "a"})
    task.run("echo 1 > ckpt; touch -d @5 ckpt")
    task.save("a")
    task.begin({0: second})
    task.run("echo 2 1<> ckpt; touch -d @5 ckpt")
    task.begin({0: "c"})
    assert task.files() == {"ckpt": "2\n"}

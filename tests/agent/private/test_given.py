"""What a task is given is its own: no write to it is missed, and no other task sees one."""

import asyncio
import mmap
import os
import shutil
import subprocess
import sys
import tempfile
import time
from collections import Counter
from pathlib import Path

import pytest

from batchyard.agent.files.directories import Nodes
from batchyard.agent.files.trash import Trash
from batchyard.agent.files.users import User
from batchyard.agent.private import changes, given, handing_on, manifest, mover, outsiders, spares
from batchyard.agent.private.manifest import Survey
from batchyard.agent.private.refresh import Refresh
from batchyard.agent.private.workspace import Workspace
from batchyard.agent.process import subprocesses
from batchyard.host.descriptors import Descriptor
from batchyard.model.protocol.messages import Launch, PrivateDirectory
from batchyard.model.specs.containers import ContainerSettings
from batchyard.model.specs.files import ResourceFile
from tests.agent.supervisor import Supervisor
from tests.support.folders import contents, write
from tests.support.waiting import wait_for

SHIPPED = {"top": "top", "a/one": "one", "a/two": "two", "b/one": "eno", "b/c/deep": "deep"}
CAP_SYS_ADMIN = 21
MAY_MOUNT = int(Path("/proc/self/status").read_text().partition("CapEff:")[2].split()[0], 16) >> CAP_SYS_ADMIN & 1
# Keeps the file's size, modification time and inode.
DISGUISED = "touch -r a/one ../then; printf ONE 1<> a/one; touch -r ../then a/one"
OUTSIDER = """
import ctypes, os, sys
libc, place = ctypes.CDLL(None), sys.argv[1]
print("started", flush=True)
os.chdir(sys.stdin.readline().strip())
{hold}
print("holding", flush=True)
sys.stdin.read()
try:
    {change}
except FileNotFoundError:
    pass
print("done")
"""
MAPPING = (
    "file = os.open('a/one', os.O_RDWR); libc.mmap.restype = ctypes.c_void_p\n"
    "held = libc.mmap(None, ctypes.c_size_t(3), 3, 1, file, ctypes.c_long(0)); os.close(file); os.chdir('/')",
    "ctypes.memmove(held, b'ONE', 3)",
)
UNSHARE = "assert libc.unshare(0x20000) == libc.mount(None, b'/', None, 0x44000, None) == 0\n"
mounts = pytest.mark.skipif(not MAY_MOUNT, reason="needs the right to mount")


class Machine:
    """Plays the core, and the process that fetches resource files."""

    def __init__(self, root):
        self.trash, self.fetched, self.tasks = root / "trash", {}, 0
        self.nodes = Nodes(root / "nodes", Trash(self.trash))
        self.workspace = Workspace(root / "work", Trash(self.trash))
        self.movers, self.wait = InThisProcess(), asyncio.run
        self.package = self.unpack("v1", SHIPPED)
        (self.package / "empty").mkdir(0o750)
        (self.package / "link").symlink_to("a/one")
        (self.package / "a").chmod(0o751)
        (self.package / "top").chmod(0o555)
        given._digests_of.cache_clear()

    def unpack(self, version, files):
        return write(self.nodes.path / "node" / version, files)

    def task(self, job=1, **options):
        self.tasks += 1
        return Task(self, PrivateDirectory(job=job, job_id="job", task=self.tasks, task_id="task")).begin(**options)

    async def run(self, transfer, variables):
        write(Path(transfer.directory), self.fetched)


class InThisProcess:
    """Plays the movers, so that a test can come between their steps."""

    async def run(self, move, task_seconds):
        return mover.carry_out(move)


class Task:
    def __init__(self, machine, private):
        self.machine, self.private, self.number = machine, private, 0
        self.working = machine.workspace.working(private)

    def begin(self, version="v1", user=None, **fields):
        machine, self.number = self.machine, self.number + 1
        launch = Launch(
            order=1,
            node_id="node",
            directory="",
            arguments=[],
            environment={},
            directory_variables={},
            try_number=self.number,
            private=self.private,
            working_files=version,
            **fields,
            resource_files=(ResourceFile(http_url="http://127.0.0.1/f", file_path="f"),) if machine.fetched else (),
        )
        os.close(machine.workspace.provide(self.private))
        asyncio.run(Refresh(machine.workspace, machine.nodes, machine, launch, user).run({}))
        return self

    def run(self, script):
        subprocess.run(["sh", "-ec", script], cwd=self.working, check=True)
        return self

    def end(self, meanwhile=":"):
        """Returns what it wrote."""
        machine = self.machine
        with machine.workspace.open_folder(self.private) as folder:
            survey = Survey(folder, 0).look()
            self.run(meanwhile)
            moving = handing_on.hand_on(survey, str(self.working), machine.workspace.spares, machine.movers)
            given.take_away(survey, machine.wait(moving))
        return set(survey.written)


def described(folder):
    """All that a task can tell about a copy, except for times and inodes."""
    found = {}
    for path in folder.rglob("*"):
        status = path.lstat()
        body = os.readlink(path) if path.is_symlink() else path.is_file() and path.read_bytes()
        attributes = os.listxattr(path, follow_symlinks=False)
        found[str(path.relative_to(folder))] = (status.st_mode, status.st_uid, status.st_nlink, body, attributes)
    return found


@pytest.fixture
def machine(tmp_path, monkeypatch):
    monkeypatch.setattr(spares, "_KEPT_SECONDS", 600)
    return Machine(tmp_path)


@pytest.fixture(autouse=True)
def any_folder_is_large(monkeypatch):
    monkeypatch.setattr(given, "_LEAST_ENTRIES", 0)


@pytest.fixture(autouse=True)
def neighbours(monkeypatch):
    """The only processes that are looked into, so that the way in which files move is not left to chance."""
    pids = []
    monkeypatch.setattr(outsiders.linux, "all_pids", lambda: pids)
    monkeypatch.setattr(mover, "_RENAMES_PER_PROCESS", 0)
    return pids


@pytest.fixture(params=["whole folders", "single files"])
def either_way(request, monkeypatch):
    if request.param == "single files":
        monkeypatch.setattr(outsiders, "are_visible", lambda _: False)


@pytest.fixture
def calls(monkeypatch):
    counts = Counter()

    def count(module, name):
        real = getattr(module, name)
        monkeypatch.setattr(module, name, lambda *each, **options: counts.update([name]) or real(*each, **options))

    for name in ("sendfile", "unlink", "lstat", "rename", "fsync"):
        count(os, name)
    count(changes.hashlib, "sha256")
    return counts


@pytest.fixture
def proving(machine):
    with machine.nodes.open(()) as folder:
        if not changes.Moment.now(folder).time:
            pytest.skip("this file system cannot prove a file unchanged")


def test_only_what_the_last_task_changed_is_copied_and_unchanged_folders_move_whole(machine, proving, calls):
    machine.unpack("many", {f"{number % 10}/{number}": "x" for number in range(100)})
    machine.task(version="many").run("echo changed >> 0/0").end()
    calls.clear()
    assert machine.task(version="many").run("echo changed >> 0/0").end() == {"0/0"}
    assert calls["sendfile"] <= 1
    assert calls["sha256"] == 0
    assert calls["fsync"] == 1
    assert calls["unlink"] < 10
    assert calls["lstat"] < 160
    assert calls["rename"] < 25


@pytest.mark.parametrize(
    ("script", "written"),
    [
        (":", ""),
        ("echo more >> a/one", "a/one"),
        (DISGUISED, "a/one"),
        (f"{DISGUISED}; chmod +x a/one", "a/one"),
        ("touch -r a/one ../then; : > a/one; touch -r ../then a/one", "a/one"),
        ("cp -p a/two ../copy; rm a/one; cp -p ../copy a/one", "a/one"),
        ("mv a/one x; mv a/two a/one; mv x a/two", "a/one a/two"),
        ("mv a x; mv b a; mv x b", "a/one a/c a/c/deep b/one b/two"),
        ("mv a ../moved; ln -s ../moved a", "a"),
        ("rm -r b link; rmdir empty", ""),
        ("touch a/new; mkdir b/new", "a/new b/new"),
        ("mkfifo b/c/pipe", ""),
        ("echo more >> b/c/deep", "b/c/deep"),
        ("rm a/one; mkfifo a/one", ""),
        ("ln -sf a/two link", "link"),
        ("chmod 700 a/one a b/c .", ""),
        ("chmod 0 a/one", ""),
        ("chmod u+x top", ""),
        ("ln a/one ../kept", ""),
    ],
)
def test_whatever_a_task_does_its_writes_are_found_and_the_next_task_gets_the_folder_as_shipped(
    machine, either_way, script, written
):
    machine.task().end()
    assert machine.task().run(script).end() == set(written.split())
    assert described(machine.task().working) == described(machine.package)


def test_a_write_that_keeps_size_and_time_stays_for_the_next_try(machine):
    task = machine.task().run(DISGUISED).begin()
    assert contents(task.working)["a/one"] == "ONE"
    assert task.run(DISGUISED.replace("a/one", "b/one")).end() == {"a/one", "b/one"}
    assert contents(task.working) == {"a/one": "ONE", "b/one": "ONE"}


def test_a_write_to_a_resource_file_that_keeps_size_and_time_is_found_and_a_chmod_is_none(machine):
    machine.fetched = {"a/one": "new", "other": "new"}
    assert machine.task().run(f"{DISGUISED}; chmod +x other").end() == {"a/one"}


def test_resource_files_are_not_handed_on_even_in_a_shipped_file_s_place(machine, either_way):
    machine.task().end()
    machine.fetched = {"a/one": "new", "inputs/other": "new", "b/c/other": "new"}
    first = machine.task()
    assert contents(first.working)["a/one"] == "new"
    assert first.end() == set()
    machine.fetched = {}
    assert described(machine.task().working) == described(machine.package)


def test_attributes_that_a_task_set_are_not_handed_on(machine):
    first = machine.task()
    for path in ("a/one", "a", "."):
        os.setxattr(first.working / path, "user.note", b"mine")
    assert first.end() == set()
    second = machine.task()
    assert described(second.working) == described(machine.package)
    assert not os.listxattr(second.working)


def test_a_file_that_is_written_while_the_outputs_are_stored_is_not_handed_on(machine, either_way):
    machine.task().end(meanwhile=DISGUISED)
    assert described(machine.task().working) == described(machine.package)


def test_a_file_that_is_made_while_the_outputs_are_stored_stays_with_its_task(machine, either_way):
    first = machine.task()
    first.end(meanwhile="echo late > b/c/late")
    assert contents(first.working) == {"b/c/late": "late\n"}
    assert described(machine.task().working) == described(machine.package)


@pytest.mark.parametrize("script", [DISGUISED, "touch a/late", "chmod 777 a"])
def test_a_change_just_before_a_folder_moves_is_not_handed_on(machine, proving, monkeypatch, script):
    first, real = machine.task(), mover._move
    monkeypatch.setattr(mover, "_move", lambda *each: first.run(script) and real(*each))
    first.end()
    assert described(machine.task().working) == described(machine.package)


def test_a_file_that_someone_opens_while_it_moves_is_not_handed_on(machine, proving, monkeypatch):
    first, real, waiting = machine.task(), os.rename, []

    def rename(name, *others, **options):
        if name == "top":
            # A process that could wait would get it as soon as the lease ends.
            with pytest.raises(BlockingIOError):
                os.open(first.working / name, os.O_RDONLY | os.O_NONBLOCK)
            waiting.append(name)
        real(name, *others, **options)

    monkeypatch.setattr(os, "rename", rename)
    first.end()
    assert waiting == ["top"]
    assert {path.name for path in machine.trash.glob("*/*")} == {"a", "b", "empty", "link"}


def outlive_a_task(machine, neighbours, place, hold, change, *, is_older=True):
    command = [sys.executable, "-ISc", OUTSIDER.format(hold=hold, change=change), tempfile.mkdtemp(dir=place)]
    first = None if is_older else machine.task()
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, bufsize=0) as outsider:
        assert outsider.stdout.readline() == b"started\n"
        neighbours.append(outsider.pid)
        first = first or machine.task()
        outsider.stdin.write(f"{first.working}\n".encode())
        assert outsider.stdout.readline() == b"holding\n"
        # The kernel adds up a process's time when it stops running.
        wait_for(lambda: Path(f"/proc/{outsider.pid}/stat").read_text().rpartition(")")[2].split()[0] == "S")
        first.end()
        second = machine.task()
        assert outsider.communicate()[0] == b"done\n"
    assert described(second.working) == described(machine.package)


@pytest.mark.parametrize(
    ("hold", "change"),
    [
        ("os.chdir('b/c')", "open('late', 'w')"),
        ("held = os.open('b/c', os.O_PATH); os.chdir('/')", "os.mkdir('late', dir_fd=held)"),
        ("held = os.open('a/one', os.O_RDWR); os.chdir('/')", "os.write(held, b'ONE')"),
        MAPPING,
        pytest.param(
            UNSHARE + "assert libc.mount(b'b/c', place.encode(), None, 0x1000, None) == 0; os.chdir('/')",
            "open(f'{place}/late', 'w')",
            marks=mounts,
        ),
        pytest.param(
            UNSHARE + "open(place := f'{place}/file', 'w').close()\n"
            "assert libc.mount(b'a/one', place.encode(), None, 0x1000, None) == 0; os.chdir('/')",
            "open(place, 'w')",
            marks=mounts,
        ),
    ],
    ids=["current folder", "open folder", "open file", "mapping", "mounted folder", "mounted file"],
)
def test_a_service_that_is_older_than_a_task_cannot_write_to_the_next_one_s_copy(
    machine, either_way, neighbours, tmp_path, hold, change
):
    outlive_a_task(machine, neighbours, tmp_path, hold, change)


def test_nor_can_a_process_that_was_started_for_the_task(machine, neighbours, tmp_path):
    outlive_a_task(machine, neighbours, tmp_path, "os.chdir('b/c')", "open('late', 'w')", is_older=False)


@mounts
def test_nor_can_one_that_has_mapped_a_file_of_an_overlay(neighbours, tmp_path):
    layers = {name: tempfile.mkdtemp(dir=tmp_path) for name in ("lowerdir", "upperdir", "workdir")}
    options, root = ",".join(map("=".join, layers.items())), tempfile.mkdtemp(dir=tmp_path)
    if subprocess.run(["mount", "-t", "overlay", "-o", options, "overlay", root], check=False).returncode:
        pytest.skip("no overlay can be mounted here")
    try:
        outlive_a_task(Machine(Path(root)), neighbours, tmp_path, *MAPPING)
    finally:
        subprocess.run(["umount", "--lazy", root], check=True)


def test_a_reader_that_no_list_of_processes_shows_sees_no_change_of_the_next_task(machine, either_way):
    first = machine.task()
    with (first.working / "a/one").open() as reader:
        first.end()
        machine.task().run(DISGUISED)
        assert reader.read() == "one"


def test_files_move_singly_if_a_process_has_run_that_cannot_be_looked_into(
    machine, proving, neighbours, monkeypatch, calls
):
    def readlink(path, real=os.readlink, **options):
        if os.fsdecode(path).startswith(f"/proc/{os.getppid()}/"):
            raise PermissionError
        return real(path, **options)

    first = machine.task()
    neighbours.append(os.getppid())
    monkeypatch.setattr(os, "readlink", readlink)
    with Descriptor(os.open(first.working / "b/c", os.O_PATH)) as held:
        first.end()
        calls.clear()
        second = machine.task()
        assert not os.path.samestat(os.fstat(held), (second.working / "b/c").stat())
    assert calls["sendfile"] == 0


@pytest.fixture
def processes(machine, proving, monkeypatch):
    """Those of the real movers, after a first move."""
    for module in (subprocesses, handing_on):
        monkeypatch.setattr(module, "IDLE_SECONDS", 600)
    monkeypatch.setattr(os, "sched_getaffinity", lambda _: {0, 1})
    supervisor = Supervisor()
    with asyncio.Runner() as runner:
        machine.movers, machine.wait = handing_on.Movers(supervisor), runner.run
        machine.task().end()
        yield supervisor.children
        runner.run(machine.movers.close())
    assert all(child.poll() is not None for child in supervisor.children)


def test_frequent_moves_share_a_process_and_a_rare_one_needs_none(machine, processes, calls):
    assert not processes
    for _ in range(3):
        assert machine.task().run(DISGUISED).end() == {"a/one"}
    calls.clear()
    assert described(machine.task().working) == described(machine.package)
    assert (len(processes), calls["sendfile"]) == (1, 1)


def test_a_mover_s_process_leaves_what_the_agent_reads_or_another_process_holds(machine, processes, tmp_path):
    # Enough for folders to move whole, however many processes are active.
    write(machine.package, {f"b/c/{number}": "x" for number in range(1000)})
    first = machine.task()
    with (first.working / "a/one").open() as reader:
        first.end()
        machine.task().run(DISGUISED)
        assert reader.read() == "one"
    outlive_a_task(machine, [], tmp_path, "os.chdir('b/c')", "open('late', 'w')")
    assert len(processes) == 1


def test_the_death_of_a_mover_s_process_costs_only_a_copy(machine, processes):
    machine.task().end()
    processes[0].kill()
    for _ in range(2):
        task = machine.task()
        assert described(task.working) == described(machine.package)
        task.run("echo kept > out").end()
        assert contents(task.working) == {"out": "kept\n"}
    assert len(processes) == 2


def test_a_long_task_s_files_need_no_process(machine, processes, monkeypatch):
    task = machine.task()
    monkeypatch.setattr(time, "time", lambda real=time.time: real() + 600)
    task.end()
    assert not processes


@pytest.mark.parametrize(("hook", "started", "copies"), [("print('Welcome')", 1, 0), ("import os; os._exit(3)", 2, 2)])
def test_a_hook_that_prints_costs_nothing_and_one_that_ends_python_a_copy_for_each_process(
    machine, processes, calls, tmp_path, monkeypatch, hook, started, copies
):
    site = write(tmp_path / "site", {"sitecustomize.py": hook})
    monkeypatch.setenv("PYTHONPATH", str(site), prepend=os.pathsep)
    calls.clear()
    for _ in range(3):
        machine.task().end()
    assert described(machine.task().working) == described(machine.package)
    assert (len(processes), calls["sendfile"]) == (started, copies * len(SHIPPED))


def test_a_move_that_is_cancelled_ends_its_process_and_loses_nothing(machine, processes):
    async def cancel(moving):
        running = asyncio.ensure_future(moving)
        while not processes:
            await asyncio.sleep(0)
        running.cancel()
        return await running

    task, wait = machine.task().run(DISGUISED), machine.wait
    machine.wait = lambda moving: wait(cancel(moving))
    with pytest.raises(asyncio.CancelledError):
        task.end()
    assert processes[0].poll() is not None
    machine.wait = wait
    assert (task.end(), contents(task.working)) == ({"a/one"}, {"a/one": "ONE"})
    assert described(machine.task().working) == described(machine.package)


def test_a_link_that_json_cannot_carry_is_handed_on_too(machine, processes, calls):
    (machine.package / "odd").symlink_to("\udcff")
    machine.task().end()
    calls.clear()
    assert described(machine.task().working) == described(machine.package)
    assert calls["sendfile"] == 0


def test_a_small_folder_is_simply_removed(machine, monkeypatch):
    monkeypatch.setattr(given, "_LEAST_ENTRIES", 50)
    assert machine.task().end() == set()
    assert not any(machine.trash.iterdir())


@pytest.mark.parametrize("kind", [{"rank": 0}, {"container": ContainerSettings(image_name="image")}])
def test_a_gang_s_member_and_a_container_hand_nothing_on(machine, kind):
    assert machine.task(**kind).end() == set()
    assert not any(path.is_file() for path in machine.trash.rglob("*"))


def test_a_clock_that_is_set_back_hides_no_write(machine, monkeypatch):
    hour, real = 3600 * 10**9, changes._next_tick
    with monkeypatch.context() as patch:
        patch.setattr(time, "time_ns", lambda real=time.time_ns: real() + hour)
        patch.setattr(changes, "_next_tick", lambda folder: real(folder) + hour)
        patch.setattr(changes, "_dates_all_writes", {machine.package.stat().st_dev: True})
        first = machine.task()
    assert first.run(DISGUISED).end(meanwhile=DISGUISED.replace("a/one", "b/one")) == {"a/one"}
    assert described(machine.task().working) == described(machine.package)


@pytest.mark.parametrize("base", [None, "/dev/shm"])
def test_a_write_through_a_mapping_is_found_on_a_disk_and_in_memory(base):
    with tempfile.TemporaryDirectory(dir=base) as root:
        machine = Machine(Path(root))
        first = machine.task()
        with (first.working / "a/one").open("r+b") as file, mmap.mmap(file.fileno(), 0) as mapped:
            mapped[:] = mapped[:].upper()
        assert first.end() == {"a/one"}
        assert described(machine.task().working) == described(machine.package)


def test_on_a_clock_too_coarse_to_prove_anything_contents_decide_and_nothing_is_handed_on(machine, monkeypatch):
    monkeypatch.setattr(changes, "_file_time", lambda _: 10**9)
    monkeypatch.setattr(changes, "_dates_all_writes", {})
    assert machine.task().run(DISGUISED).end() == {"a/one"}
    assert not any(machine.trash.iterdir())


def test_tasks_that_run_together_share_no_file(machine):
    machine.task().end()
    first, second = machine.task(), machine.task()
    first.run("echo more | tee -a a/one a/two b/one b/c/deep > /dev/null")
    assert described(second.working) == described(machine.package)


@pytest.mark.parametrize("other", [{"job": 2}, {"version": "v2"}, {"user": User("me", os.getuid(), os.getgid(), [])}])
def test_files_go_to_no_other_job_version_or_account(machine, proving, other):
    machine.unpack("v2", SHIPPED)
    machine.task().end()
    kept = set(machine.trash.iterdir())
    machine.task(**other)
    assert set(machine.trash.iterdir()) == kept
    machine.task()
    assert len(set(machine.trash.iterdir())) == len(kept) - 1


@pytest.mark.skipif(os.geteuid() != 0, reason="needs root")
def test_a_copy_that_was_handed_on_belongs_to_the_task_s_account(machine):
    user = User("nobody", 65534, 65534, [])
    machine.task(user=user).end()
    working = machine.task(user=user).working
    assert {path.stat().st_uid for path in (working, *working.rglob("*"))} == {user.uid}


def test_a_copy_s_files_share_one_time_which_on_a_retry_is_new(machine):
    retried = machine.task().run("touch built")
    machine.task().run("echo more >> a/one").end()
    second = machine.task()
    [handed_on] = {(second.working / path).stat().st_mtime_ns for path in SHIPPED}
    second.end()
    [refreshed] = {(retried.working / path).stat().st_mtime_ns for path in retried.begin() and SHIPPED}
    assert refreshed > handed_on


def test_what_a_power_cut_may_have_harmed_is_no_write_and_is_not_handed_on(machine, monkeypatch):
    first = machine.task().run("touch -r a/one ../then; : > a/one; touch -r ../then a/one")
    for module in (manifest, handing_on):
        monkeypatch.setattr(module, "THIS_AGENT", "the next")
    assert first.end() == set()
    assert not any(machine.trash.iterdir())


@pytest.mark.parametrize("step", ["fsync", "replace", "rename"])
def test_a_launch_that_dies_before_it_is_ready_is_made_whole_by_the_next(machine, monkeypatch, step):
    task = Task(machine, PrivateDirectory(job=1, job_id="job", task=99, task_id="task"))
    with monkeypatch.context() as patch:
        patch.setattr(os, step, lambda *_, **__: 1 / 0)
        with pytest.raises(ZeroDivisionError):
            task.begin()
    task.number = 0
    assert described(task.begin().working) == described(machine.package)
    assert task.end() == set()


@pytest.mark.parametrize("pattern", ["*", "*/a"])
def test_someone_may_empty_the_trash_of_spares(machine, proving, pattern):
    machine.task().end()
    for path in list(machine.trash.glob(pattern)):
        shutil.rmtree(path)
    assert described(machine.task().working) == described(machine.package)


def test_spares_that_no_task_takes_are_deleted(machine, monkeypatch):
    monkeypatch.setattr(spares, "_KEPT_SECONDS", 0.01)
    for task in [machine.task(), machine.task(), machine.task(job=2)]:
        task.end()
    wait_for(lambda: not any(machine.trash.iterdir()))


def test_the_next_agent_deletes_spares(machine, proving):
    machine.task().end()
    assert any(machine.trash.iterdir())
    Trash(machine.trash)
    wait_for(lambda: not any(machine.trash.iterdir()))


@pytest.mark.parametrize("name", ["é", "\udcff"])
def test_a_manifest_keeps_names_whether_or_not_they_are_utf_8(machine, name):
    task = machine.task()
    with machine.workspace.open_folder(task.private) as folder:
        survey = Survey(folder, 0)
        survey.manifest.outputs[name] = survey.manifest.given["link"]._replace(target=name)
        survey.save()
        assert Survey(folder, 0).manifest == survey.manifest

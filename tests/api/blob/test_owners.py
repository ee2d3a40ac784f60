"""Containers, outputs and packages have owners. Every operation and route of storage is walked here."""

import io
import json
import zipfile
from contextlib import ExitStack
from types import SimpleNamespace

import pytest

from batchyard.api.blob.operations import OPERATIONS
from batchyard.api.native import storage
from batchyard.client.datadir import DataDirectory
from batchyard.intercept import names
from batchyard.model import identity, tokens
from batchyard.model.identity import Audience, Grant, Holder, Purpose, TransferGrant
from batchyard.model.specs.runs import OUTPUTS_CONTAINER
from batchyard.model.times import HOUR
from batchyard.service.clock import wall_time
from tests.api.blob.raw import BLOCK_BLOB, VERSION, BlobHttp, outcome
from tests.api.raw import Api
from tests.files.builders import output, package, resource
from tests.sdk15.builders import Scene, container_mount, share_mount, start_task, task
from tests.support.sdk import batch_client
from tests.support.server import ServerProcess
from tests.support.waiting import wait_for

pytestmark = pytest.mark.slow

OWN = "/batchyard/v1"
FILES, OUTPUTS = f"{OWN}/storage", f"{OWN}/storage/{OUTPUTS_CONTAINER}"
DENIED, FORBIDDEN = (403, "AuthorizationFailure"), (403, "Forbidden")
STRANGERS_KEY = "c3RyYW5nZXI="


@pytest.fixture(scope="module")
def team(tmp_path_factory):
    with ServerProcess(tmp_path_factory.mktemp("owners") / "data") as admin:
        yield SimpleNamespace(admin=admin, ada=admin.add_user("ada"), bob=admin.add_user("bob"))


@pytest.fixture
def box(team, unique_id):
    """It is Ada's, and holds the blob `a`."""
    name = unique_id("box")
    assert Api(team.ada).request("PUT", f"{FILES}/{name}/a", b"secret").status == 201
    return name


def zipped(word):
    content = io.BytesIO()
    with zipfile.ZipFile(content, "w") as archive:
        archive.writestr("word", word)
    return content.getvalue()


def add_package(user, application, word, version="1"):
    return Api(user).request("PUT", f"{OWN}/applications/{application}/versions/{version}", zipped(word))


def with_token(server, token, method, path, content=b""):
    return Api(server).send(method, path, {"authorization": f"Bearer {token}", "content-length": len(content)}, content)


def idle_job(user, name, pool="absent"):
    """Its task `t` does nothing, and without a pool never runs. Returns the job's key and its folder of outputs."""
    api = Api(user)
    job = api.create("/jobs", id=name, run={}, poolInfo={"poolId": pool})
    api.create(f"{job}/tasks", id="t", commandLine="sleep 600")
    key = next(key for key in range(1, 5000) if api.request("PUT", f"{OUTPUTS}/{name}-{key}/t/a", b"a").status == 201)
    return key, f"{name}-{key}"


@pytest.fixture(scope="module")
def jobs(team):
    return SimpleNamespace(
        ada=idle_job(team.ada, "first"), again=idle_job(team.ada, "second"), bob=idle_job(team.bob, "third")
    )


def transfer_token(team, purpose, job_key):
    agents = DataDirectory(team.admin.data).ensure_agents_token()
    return tokens.narrow(agents, TransferGrant(purpose, Holder(job_key)).scope)


def identity_token(user, holder):
    return tokens.mint(tokens.secret_of(user.key), Grant(Audience.STORAGE, holder, wall_time() + HOUR).scope)


def by_key(user, *request):
    return BlobHttp(user).signed(*request)


def by_sas(user, method, path, query, headers, content):
    http = BlobHttp(user)
    return http.send(method, path, query | http.account_sas("sco", "racwdl"), headers, content)


def by_identity(user, method, path, query, headers, content):
    proof = {"authorization": f"Bearer {identity_token(user, Holder())}", "x-ms-version": VERSION}
    return BlobHttp(user).send(method, path, query, headers | proof, content)


@pytest.mark.parametrize("send", [by_key, by_sas, by_identity])
def test_every_blob_operation_serves_the_owner_and_administrators_and_nobody_else(team, unique_id, send):
    for (level, restype, comp), methods in OPERATIONS.items():
        for method in methods:
            name, case = unique_id("box"), (level, restype, comp, method)
            path = {"account": "/", "container": f"/{name}", "blob": f"/{name}/a"}[level]
            query = {key: value for key, value in {"restype": restype, "comp": comp}.items() if value}
            query |= {"blockid": "MQ=="} if comp == "block" else {}
            content = {"block": b"x", "blocklist": b"<BlockList/>"}.get(comp) if method == "PUT" else None
            request = (method, path, query, BLOCK_BLOB if case == ("blob", "", "", "PUT") else {}, content)
            for user in (team.ada, team.admin):
                assert Api(team.ada).request("PUT", f"{FILES}/{name}/a", b"secret").status == 201
                assert send(team.ada.with_key(STRANGERS_KEY), *request).status in (401, 403), case
                others, own = send(team.bob, *request), send(user, *request)
                if level == "account" or restype == "account":
                    assert (outcome(others), name.encode() in others.content) == (200, False), case
                    assert (name.encode() in own.content) == (comp == "list"), case
                else:
                    assert outcome(others) == DENIED, case
                exists = case == ("container", "container", "", "PUT")
                assert own.status == 409 if exists else own.status < 300, case


def test_every_route_of_storage_serves_the_owner_and_administrators_and_nobody_else(team, unique_id):
    for route, endpoints in storage.ROUTES.items():
        for method in endpoints:
            for user in (team.ada, team.admin):
                name, case = unique_id("thing"), (method, route)
                assert Api(team.ada).request("PUT", f"{FILES}/{name}/a", b"secret").status == 201
                digest = add_package(team.ada, name, name).json["sha256"]
                path = route.replace(":path", "").format(
                    container=name, name="a", digest=digest, application=name, version="1"
                )
                body = zipped("new") if method == "PUT" else None
                stranger, others, own = (
                    Api(each).request(method, path, body, query={"recursive": "true"})
                    for each in (team.ada.with_key(STRANGERS_KEY), team.bob, user)
                )
                assert (stranger.status, own.status < 300) == (403, True), case
                if "{" in route:
                    assert others.status == (404 if "{digest}" in route else 403), case
                else:
                    assert (name.encode() in others.content, name.encode() in own.content) == (False, True), case


def test_a_refusal_names_the_owner_who_stays_through_an_administrators_change(team, box):
    metadata = {"restype": "container", "comp": "metadata"}
    assert BlobHttp(team.admin).signed("PUT", f"/{box}", metadata, {"x-ms-meta-a": "b"}).status == 200
    assert Api(team.ada).get(f"{FILES}/{box}/a").content == b"secret"
    assert b"belongs to ada" in BlobHttp(team.bob).signed("PUT", f"/{box}", {"restype": "container"}).content
    assert b"belongs to ada" in Api(team.bob).get(f"{FILES}/{box.upper()}/a").content


def test_a_copy_reads_anothers_blob_only_with_their_signature(team, box, unique_id):
    ada, bob, own = BlobHttp(team.ada), BlobHttp(team.bob), unique_id("box")
    bob.signed("PUT", f"/{own}", {"restype": "container"})

    def copy(query):
        return outcome(bob.signed("PUT", f"/{own}/a", headers={"x-ms-copy-source": ada.url(f"/{box}/a", query)}))

    assert copy(None) == copy(bob.sas(box, "r")) == (403, "CannotVerifyCopySource")
    assert copy(ada.sas(box, "r")) == 202


def test_a_new_key_voids_signatures_and_a_new_user_of_the_same_name_inherits_nothing(team, unique_id):
    name, admin = unique_id("box"), Api(team.admin)
    old = team.admin.add_user("eve")
    Api(old).request("PUT", f"{FILES}/{name}/a", b"secret")
    http, sas = BlobHttp(old), BlobHttp(old).sas(name, "r")
    assert http.send("GET", f"/{name}/a", sas).content == b"secret"

    new = old.with_key(admin.request("POST", f"{OWN}/users/eve/rotate").json["key"])
    assert outcome(http.send("GET", f"/{name}/a", sas)) == (403, "AuthenticationFailed")
    assert BlobHttp(new).signed("GET", f"/{name}/a").content == b"secret"

    assert admin.request("DELETE", f"{OWN}/users/eve").status < 300
    assert outcome(BlobHttp(team.admin.add_user("eve")).signed("GET", f"/{name}/a")) == DENIED
    assert admin.get(f"{FILES}/{name}/a").content == b"secret"


def test_the_log_names_who_changed_a_blob_and_who_was_refused(team, box):
    ada = BlobHttp(team.ada)
    BlobHttp(team.bob).signed("GET", f"/{box}/a")
    ada.send("DELETE", f"/{box}/a", sas := ada.sas(box, "d"))
    Api(team.admin).get(FILES)
    log = team.admin.log.read_text()
    assert f"bob was refused GET /{ada.account}/{box}/a" in log
    assert f"ada (token SAS) did DELETE /{ada.account}/{box}/a" in log
    assert sas["sig"][:8] not in log


def test_outputs_are_their_jobs_owners(team, jobs):
    folder, bob = jobs.ada[1], Api(team.bob)
    for method in ("GET", "PUT", "DELETE"):
        assert bob.request(method, f"{OUTPUTS}/{folder}/t/a").refusal == FORBIDDEN
    assert bob.request("PUT", f"{OUTPUTS}/nobodys-999999/a").refusal == FORBIDDEN
    assert bob.request("PUT", f"{OUTPUTS}/{jobs.bob[1]}/../{folder}/t/a").status == 400
    assert {f"{jobs.bob[1]}/t/a", f"{folder}/t/a"}.intersection(bob.listed(OUTPUTS, key="name")) == {
        f"{jobs.bob[1]}/t/a"
    }
    assert bob.listed(OUTPUTS, {"prefix": f"{folder}/t"}, key="name") == []
    assert Api(team.admin).get(f"{OUTPUTS}/{folder}/t/a").content == b"a"


def test_an_index_cannot_name_another_jobs_files(team, jobs, unique_id):
    bob, name = Api(team.bob), unique_id()
    pool = bob.create("/pools", id=name, vmSize="small", targetDedicatedNodes=1)
    key, folder = idle_job(team.bob, name, pool=name)
    # Only a running try can store outputs.
    wait_for(lambda: bob.get(f"/jobs/{name}/tasks/t").json["state"] == "running")
    stored = f"{OWN}/jobs/{name}/tasks/t/stored"
    directory = {"generation": 0, "rank": 0, "number": 1}
    task_key = next(
        each for each in range(key, key + 9) if bob.request("PUT", stored, directory | {"task": each}).status == 204
    )
    entry = {"path": "taken", "isOutput": True, "blob": f"{jobs.ada[1]}/t/a"}
    index = {
        "directory": directory | {"task": task_key, "rank": 1, "ranks": [0, 1], "entries": [entry]},
        "is_moved": False,
    }
    bob.request("PUT", f"{OUTPUTS}/{folder}/.directories/t/{task_key}.0/1.json", json.dumps(index).encode())

    assert bob.request("PUT", stored, directory | {"task": task_key, "ranks": [0, 1]}).status == 204
    assert bob.get(f"{OUTPUTS}/{folder}/t/taken").status == 404
    bob.request("DELETE", pool)


def test_a_transfers_token_reaches_only_what_its_kind_of_transfer_needs(team, jobs, box, unique_id):
    others = unique_id("box")
    Api(team.bob).request("PUT", f"{FILES}/{others}/a", b"secret")
    reading = {("GET", f"{FILES}/{box}"), ("GET", f"{FILES}/{box}/a"), ("GET", f"{OUTPUTS}/{jobs.again[1]}/t/a")}
    writing = {("PUT", f"{FILES}/{box}/b"), ("PUT", f"{OUTPUTS}/{jobs.again[1]}/t/a")}
    read_own, write_own = ((method, f"{OUTPUTS}/{jobs.ada[1]}/t/a") for method in ("GET", "PUT"))
    routes = {("GET", f"{OWN}/jobs/first/tasks/t/{name}") for name in ("stored", "inputs")}
    allowed = {
        Purpose.FETCH: {*reading, read_own},
        Purpose.DELIVER: {*writing, write_own},
        Purpose.DIRECTORIES: {read_own, write_own, *routes},
    }
    never = {
        *(
            (method, path)
            for method in ("GET", "PUT")
            for path in (f"{FILES}/{others}/a", f"{OUTPUTS}/{jobs.bob[1]}/t/a")
        ),
        *(("DELETE", path) for path in (f"{FILES}/{box}/a", f"{FILES}/{box}", read_own[1])),
        *(("GET", path) for path in (FILES, f"{OWN}/jobs/second/tasks/t/stored", f"{OWN}/packages/{'0' * 64}")),
        *(("GET", path) for path in ("/jobs/first", f"{OWN}/users", f"{OWN}/identity/token")),
    }
    for purpose, expected in allowed.items():
        token = transfer_token(team, purpose, jobs.ada[0])
        for method, path in never.union(*allowed.values()):
            status = with_token(team.admin, token, method, path, b"a" * (method == "PUT")).status
            assert status < 300 if (method, path) in expected else status == 403, (purpose, method, path)


def test_no_token_that_a_user_makes_reaches_beyond_them(team, jobs, box):
    secret, scope = tokens.secret_of(team.bob.key), TransferGrant(Purpose.FETCH, Holder(jobs.ada[0])).scope
    wide = tokens.mint(secret, tokens.STORAGE_SCOPE)
    for token in (wide, tokens.narrow(wide, scope), tokens.mint(secret, scope)):
        for path in (f"{FILES}/{box}/a", f"{OUTPUTS}/{jobs.ada[1]}/t/a", f"{OWN}/jobs/first/tasks/t/stored"):
            assert with_token(team.bob, token, "GET", path).status == 403
    for user in (team.bob, team.admin):
        proof = {"authorization": f"Bearer {identity_token(user, Holder(jobs.ada[0]))}", "x-ms-version": VERSION}
        assert outcome(BlobHttp(user).send("GET", f"/{box}/a", headers=proof)) == DENIED


def test_each_user_is_intercepted_under_their_own_key(team):
    def ask(user):
        credential = tokens.mint(tokens.secret_of(user.key), identity.holder_scope())
        return Api(user).send("GET", names.TUNNEL_ROUTE, {"x-identity-header": credential}).status

    assert (ask(team.ada), ask(team.ada.with_key(STRANGERS_KEY))) == (200, 403)


def test_batchs_list_of_applications_has_only_ones_own(team, unique_id):
    add_package(team.ada, name := unique_id("tool"), "a")
    assert [name in Api(each).listed("/applications") for each in (team.ada, team.bob, team.admin)] == [
        True,
        False,
        True,
    ]
    assert Api(team.bob).get(f"/applications/{name}").refusal == FORBIDDEN


@pytest.fixture
def scenes(team, unique_id):
    with ExitStack() as stack:
        made = {name: Scene(stack.enter_context(batch_client(user)), unique_id) for name, user in vars(team).items()}
        for scene in made.values():
            stack.callback(scene.clear)
        yield SimpleNamespace(**made)


def test_tasks_move_their_owners_files_and_nobody_elses(team, scenes, box, unique_id):
    add_package(team.ada, tool := unique_id("tool"), "packaged")
    fetching = {"resource_files": [resource(auto_storage_container_name=box)]}
    packaged = {"application_package_references": [package(tool)]}
    job, made = (
        scenes.ada.job(scenes.ada.pool(start_task=start_task(wait_for_success=True, **fetching))),
        unique_id("box"),
    )
    script = f"cat a $AZ_BATCH_APP_PACKAGE_{tool.lower().replace('-', '_')}/word > b"
    info = job.run(task("t", script, output_files=[output("b", f"batchyard://{made}")], **fetching, **packaged))
    assert info.result == "success", info.failure_info
    assert Api(team.ada).get(f"{FILES}/{made}/b").content == b"secretpackaged"

    delivering = {"output_files": [output("../stdout.txt", f"batchyard://{box}", "a")]}
    for scene in (scenes.bob, scenes.admin):
        job = scene.job()
        for code, settings in (
            ("ResourceContainerAccessDenied", fetching),
            ("FileUploadAccessDenied", delivering),
            ("ApplicationPackageError", packaged),
        ):
            failure = job.run(task(code, **settings)).failure_info
            assert (failure.code, "belongs to ada" in failure.message) == (code, True)
    assert Api(team.ada).get(f"{FILES}/{box}/a").content == b"secret"


def test_a_running_tasks_outputs_arrive_after_its_owner_got_a_new_key(team, unique_id, tmp_path):
    old, name = team.admin.add_user("max"), unique_id()
    job = Api(old).create("/jobs", id=name, run={"outputs": ["result"]}, poolInfo={"poolId": "default"})
    script = f"touch {tmp_path}/started; until test -e {tmp_path}/go; do sleep 0.02; done; echo kept > result"
    path = Api(old).create(f"{job}/tasks", id="t", commandLine=f"sh -c '{script}'")
    wait_for((tmp_path / "started").exists)
    new = Api(old.with_key(Api(old).request("POST", f"{OWN}/users/max/rotate").json["key"]))
    (tmp_path / "go").touch()
    assert new.wait_until(path, "completed")["executionInfo"]["result"] == "success"
    assert new.get(f"{OUTPUTS}/{new.listed(OUTPUTS, {'prefix': name}, key='name')[-1]}").content == b"kept\n"


def test_each_user_has_their_own_shipped_folders(team, unique_id):
    files = {"applicationId": "batchyard-files", "version": "same"}
    body = {"run": {}, "workingFiles": files, "poolInfo": {"poolId": "default"}}
    assert add_package(team.ada, "batchyard-files", "ada", "same").status == 201
    refusal = Api(team.bob).request("POST", "/jobs", body | {"id": unique_id()})
    assert refusal.refusal == (409, "InvalidApplicationPackageReferences")
    assert add_package(team.bob, "batchyard-files", "bob", "same").status == 201
    for user in (team.bob, team.ada):
        api = Api(user)
        job = api.create("/jobs", id=unique_id(), **body)
        api.wait_until(path := api.create(f"{job}/tasks", id="t", commandLine="cat word"), "completed")
        assert api.get(f"{path}/files/stdout.txt").content == user.user.encode()
        api.request("DELETE", job)
        wait_for(lambda api=api: "batchyard-files" not in api.listed("/applications"))


def test_a_pool_mounts_only_its_owners_containers_and_stand_ins(team, scenes, box):
    blobs, share = container_mount("data", team.ada.account, box), share_mount("share", "common")
    job = scenes.ada.job(scenes.ada.pool(mount_configuration=[blobs, share]))
    assert job.run(task("t", "cd $AZ_BATCH_NODE_MOUNTS_DIR; cp data/a share/")).result == "success"

    (error,) = scenes.bob.pool(mount_configuration=[blobs], until="unusable").node().errors
    assert "belongs to ada" in error.message
    job = scenes.bob.job(scenes.bob.pool(mount_configuration=[share]))
    assert job.run(task("t", "ls $AZ_BATCH_NODE_MOUNTS_DIR/share/")).result == "success"
    assert job.file("t") == ""

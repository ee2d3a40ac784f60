"""Builds a server from its parts, runs it, and takes it down again."""

import asyncio
import os
import threading
from collections.abc import Callable, Coroutine, Iterator
from concurrent.futures import Future
from contextlib import AbstractAsyncContextManager, ExitStack, closing, contextmanager, nullcontext, suppress
from dataclasses import replace

import uvloop
from msgspec import structs

from batchyard.api.app import create_app
from batchyard.api.blob.gateway import BlobApi
from batchyard.api.http.authentication import Account
from batchyard.api.monitoring import Monitor
from batchyard.client.datadir import Credentials, DataDirectory
from batchyard.engines.base import Engine, EngineError
from batchyard.engines.local.engine import LocalEngine
from batchyard.model.settings import AgentSettings, Settings, StorageAccess
from batchyard.server.account import with_given_account
from batchyard.server.authority import Authority
from batchyard.server.directory import announced, bind_to_engine, claim, record_provenance, require_database
from batchyard.server.hooks import Hooks
from batchyard.server.http.connections import raise_descriptor_limit
from batchyard.server.http.listening import HttpServer, endpoint, listen, url_of
from batchyard.server.http.tunnels import Tunnels
from batchyard.server.idling import IdleWatch
from batchyard.server.options import ServerError, ServerOptions, named_gpus
from batchyard.server.signals import StopRequest, stop_on_signals
from batchyard.server.task_user import admit, find_task_user
from batchyard.server.tls.contexts import Tls, given_certificate, secure
from batchyard.server.upgrade import prepare_migration
from batchyard.service.loop import Service
from batchyard.service.server_log import log
from batchyard.service.workers import accounts, folder_checks, notices, shutdown
from batchyard.service.workers.garbage_collector import GarbageCollector
from batchyard.service.workers.mounts import MountProvider
from batchyard.service.workers.parcels import store_parcels
from batchyard.storage import Storage
from batchyard.store.database import Database
from batchyard.store.errors import REMEDY, DamageError, StoreError
from batchyard.store.logs import LogStore
from batchyard.store.reader import Reader
from batchyard.web.app import Dashboard

_INHERITED_VARIABLES = frozenset({"PATH", "LANG", "LANGUAGE", "TZ"})
_SECONDS_FOR_AGENT = 60


def serve(
    options: ServerOptions, on_ready: Callable[[Credentials], None], say: Callable[[str], None] = lambda _: None
) -> None:
    """Run until a signal comes, or a background server has been idle. `say` hears what its user must know."""

    async def run_until_signalled() -> None:
        await _run(options, Hooks(), on_ready, stop_on_signals(options), say)

    options = with_given_account(options)
    raise_descriptor_limit()
    uvloop.run(run_until_signalled())


@contextmanager
def embedded_server(options: ServerOptions, hooks: Hooks | None = None) -> Iterator[Credentials]:
    """Run in a thread for the length of a `with` block. Signals stay with the caller."""
    options = replace(options, is_embedded=True)
    loop, stop = uvloop.new_event_loop(), StopRequest(options.keep_tasks)
    # With the signals elsewhere, nothing could end a long grace.
    stop.forced.set()
    ready: Future[Credentials] = Future()

    def run() -> None:
        try:
            with asyncio.Runner(loop_factory=lambda: loop) as runner:
                runner.run(_run(options, hooks or Hooks(), ready.set_result, stop, lambda _: None))
        except Exception as fault:
            if ready.done():
                raise
            ready.set_exception(fault)

    thread = threading.Thread(target=run, name="batchyard-server")
    thread.start()
    try:
        yield ready.result()
    finally:
        # A server that failed has closed its loop already.
        with suppress(RuntimeError):
            loop.call_soon_threadsafe(stop.requested.set)
        thread.join()


async def _run(
    options: ServerOptions,
    hooks: Hooks,
    on_ready: Callable[[Credentials], None],
    stop: StopRequest,
    say: Callable[[str], None],
) -> None:
    """Whatever can refuse to start comes before the engine's start, so that a refusal disturbs no agent."""
    data = options.data
    with ExitStack() as held, _engine_errors():
        gpus = None if options.ray else named_gpus(options.gpus)
        given = given_certificate(options)
        # On Ray it is each joining machine that must know the user.
        task_user = None if options.task_user is None or options.ray else find_task_user(options.task_user)
        key = await asyncio.to_thread(claim, options, held, stop.requested.is_set)
        if task_user is not None:
            admit(task_user, data.path, data.machine)
        listeners = listen(options, held)
        ip, port = listeners[0].getsockname()[:2]
        certificate = options.certificate.absolute() if options.certificate else None
        tls, hosts = secure(options, ip, given)
        own_authority = tls.trusted if tls and not given else ""
        credentials = Credentials(endpoint(options, ip, port), data.account, key, certificate, authority=own_authority)
        authority = Authority(data, credentials.account)
        engine, cluster, has_open_ray = _engine(options, ip, gpus, stop)
        settings = structs.replace(
            _settings(options, credentials, authority, tls, hosts, port), has_open_ray=has_open_ray
        )
        engine = hooks.around_engine(engine)
        _run_in_background(_force_stop_when(stop.forced, engine), held)
        with _database_errors():
            prepare_migration(options, say)
        service = _open_service(options, hooks, engine, credentials, settings, held)
        storage = _open_storage(data)
        app = create_app(service, credentials.account, storage=storage)
        app = Dashboard(app, service, storage, Account(credentials.account, service.users))
        app = BlobApi(app, service, storage, Account(credentials.account, service.users))
        app = hooks.around_app(Tunnels(app, service, authority), service)
        if options.idle_seconds is not None:
            app = IdleWatch(app, service, data)
            _run_in_background(app.stop_when_idle(options.idle_seconds, stop.requested), held)
        http = HttpServer(Monitor(app, service), tls)
        record_provenance(options, *(listener.getsockname()[1] for listener in listeners))

        async with cluster:
            scheduling = asyncio.create_task(service.run())
            scheduling.add_done_callback(lambda _: stop.requested.set())
            try:
                await engine.start(service)
                service.engine_started()
                _run_in_background(GarbageCollector(service, storage).run(), held)
                _run_in_background(store_parcels(service, storage.outputs), held)
                _run_in_background(notices.deliver(service), held)
                _run_in_background(accounts.keep_up(service), held)
                _run_in_background(folder_checks.keep_up(service), held)
                _run_in_background(_mount_provider(options, service, storage, credentials.account).keep_up(), held)
                # A cluster may have no machine yet.
                if options.ray or await _await_first_agent(service, stop.requested):
                    with announced(data, credentials):
                        on_ready(credentials)
                        if settings.public_endpoint not in ("", credentials.endpoint):
                            log.info("Other machines reach the server at %s.", settings.public_endpoint)
                        await http.serve_until(stop.requested, listeners)
                    if not (stop.keep_tasks or stop.forced.is_set() or scheduling.done()):
                        await _until_one_ends(shutdown.stop_gangs(service), stop.forced.wait())
            finally:
                service.stop()
                try:
                    await scheduling
                finally:
                    await engine.stop(keep_tasks=stop.keep_tasks)


def _run_in_background(work: Coroutine[None, None, None], held: ExitStack) -> None:
    def report(task: asyncio.Task[None]) -> None:
        if not task.cancelled() and (fault := task.exception()):
            log.error("Some background work has stopped until the server starts again.", exc_info=fault)

    task = asyncio.create_task(work)
    task.add_done_callback(report)
    held.callback(task.cancel)


def _engine(
    options: ServerOptions, ip: str, gpus: tuple[str, ...] | None, stop: StopRequest
) -> tuple[Engine, AbstractAsyncContextManager[None], bool]:
    """The engine, what must be up for as long as it runs, and whether any local user could use that."""
    if options.ray is None:
        return LocalEngine(options.data.machine, gpus=gpus), nullcontext(), False
    # It loads gRPC, which a local server has no use for.
    from batchyard.server.cluster import ClusterSetup

    cluster = ClusterSetup(options, options.ray, ip)
    return cluster.engine(), cluster.running(lambda: stop.keep_tasks), cluster.is_open


@contextmanager
def _engine_errors() -> Iterator[None]:
    try:
        yield
    except EngineError as fault:
        raise ServerError(str(fault)) from fault


async def _until_one_ends(*works: Coroutine[None, None, object]) -> None:
    done, pending = await asyncio.wait(
        [asyncio.create_task(work) for work in works], return_when=asyncio.FIRST_COMPLETED
    )
    for task in pending:
        task.cancel()
    for task in done:
        task.result()


async def _force_stop_when(forced: asyncio.Event, engine: Engine) -> None:
    await forced.wait()
    engine.force_stop()


def _settings(
    options: ServerOptions,
    credentials: Credentials,
    authority: Authority,
    tls: Tls | None,
    hosts: tuple[str, ...],
    port: int,
) -> Settings:
    storage = StorageAccess(
        endpoint=credentials.endpoint,
        token=options.data.ensure_agents_token(),
        certificate=tls.trusted if tls else "",
        hosts=hosts if credentials.authority else (),
    )
    agents = AgentSettings(
        storage=storage,
        authority=authority.root,
        server_authority=credentials.authority,
        task_user=options.task_user,
        data_directory="" if options.ray else str(options.data.path.resolve()),
        least_free_bytes=options.least_free_bytes,
    )
    return Settings(
        agents=agents,
        key=credentials.key,
        tasks_secret=options.data.ensure_tasks_secret(),
        public_endpoint=url_of(hosts[0], port, has_tls=tls is not None) if hosts else "",
        is_cluster=options.ray is not None,
        is_elastic=bool(options.ray and options.ray.address),
        paused=options.is_background and options.data.stop_mark.exists(),
    )


def _engine_flags(options: ServerOptions) -> str:
    if options.ray is None:
        return "local"
    return f"ray --ray-address {options.ray.address}" if options.ray.address else "ray"


def _open_storage(data: DataDirectory) -> Storage:
    directory = data.path / "storage"
    try:
        return Storage(directory)
    except OSError as fault:
        raise ServerError(f"Cannot use the storage in {directory}: {fault.strerror}.") from fault


def _mount_provider(options: ServerOptions, service: Service, storage: Storage, account: str) -> MountProvider:
    return MountProvider(service, storage, account, options.mounts, options.data.path / "mounts", options.task_user)


def _open_service(
    options: ServerOptions,
    hooks: Hooks,
    engine: Engine,
    credentials: Credentials,
    settings: Settings,
    held: ExitStack,
) -> Service:
    data = options.data
    with _database_errors():
        require_database(data)
        database = Database(data.database)
        service = None
        # A start that fails leaves the file as it was, and so does a server that has met damage.
        held.callback(lambda: database.abandon() if service is None or service.is_damaged else database.close())
        reader = held.enter_context(closing(Reader(data.database)))
        bind_to_engine(data, _engine_flags(options), reader)
        logs = held.enter_context(closing(_open_logs(options)))
        environment = _task_environment(credentials)
        service = Service(
            database, reader, logs, engine, environment, settings, hooks.wall, keep_first_key=data.replace_key
        )
        return service


def _open_logs(options: ServerOptions) -> LogStore:
    try:
        return LogStore(options.data.task_logs, reserve=options.least_free_bytes // 2)
    except DamageError as fault:
        remedy = "Restore it from a backup, or move it and its -wal file away to go on without the logs so far"
        raise ServerError(f"Cannot use the tasks' logs: {fault}. {remedy}.") from fault


@contextmanager
def _database_errors() -> Iterator[None]:
    try:
        yield
    except DamageError as fault:
        raise ServerError(f"Cannot use the database: {fault}. It was left untouched: {REMEDY}.") from fault
    except StoreError as fault:
        raise ServerError(f"Cannot use the database: {fault}.") from fault


def _task_environment(credentials: Credentials) -> dict[str, str]:
    """What every task's environment starts from. It must never hold the key."""
    inherited = {
        name: os.fsencode(value).decode(errors="replace")
        for name, value in os.environ.items()
        if name in _INHERITED_VARIABLES or name.startswith("LC_")
    }
    account = {"AZ_BATCH_ACCOUNT_NAME": credentials.account, "AZ_BATCH_ACCOUNT_URL": f"{credentials.endpoint}/"}
    return {"PATH": os.defpath} | inherited | account


async def _await_first_agent(service: Service, stop: asyncio.Event) -> bool:
    """Wait until the first agent's Hello is committed. False if the server was stopped before that."""
    waits = [asyncio.create_task(event.wait()) for event in (service.ready, stop)]
    done, pending = await asyncio.wait(waits, timeout=_SECONDS_FOR_AGENT, return_when=asyncio.FIRST_COMPLETED)
    for wait in pending:
        wait.cancel()
    if not done:
        raise ServerError(f"No agent's report could be recorded within {_SECONDS_FOR_AGENT} seconds; see the log.")
    return not stop.is_set()

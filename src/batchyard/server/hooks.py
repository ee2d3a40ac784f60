"""The places at which a server for tests differs from an ordinary one."""

from starlette.types import ASGIApp

from batchyard.engines.base import Engine
from batchyard.model.times import Instant
from batchyard.service.clock import wall_time
from batchyard.service.loop import Service


class Hooks:
    """These change nothing. Only code in the server's own process can supply others; no option or route does."""

    def wall(self) -> Instant:
        return wall_time()

    def around_engine(self, engine: Engine) -> Engine:
        return engine

    def around_app(self, app: ASGIApp, service: Service) -> ASGIApp:
        return app

"""Asks a head whether it would have us."""

import json
import os
import platform
from contextlib import closing

import msgspec

from batchyard import __version__
from batchyard.engines.base import EngineError
from batchyard.engines.ray.control_store import ControlStore, HeadUnreachableError
from batchyard.engines.ray.setup.certificates import control_store
from batchyard.engines.ray.setup.launching import ray_version

_TERMS = "terms"


class Terms(msgspec.Struct, frozen=True, kw_only=True):
    """What a server leaves with its head, for the machines that join."""

    version: str
    task_user: str | None = None
    # The head as its certificate names it. A machine may know it by a host name, which Ray could not verify.
    head: str = ""


def check_ray(store: ControlStore) -> None:
    """Raises EngineError unless the head answers, takes the token, and runs our Ray on our Python."""
    theirs = json.loads(_read(store, "CLUSTER_METADATA", namespace=b"cluster"))
    _compare("Ray", theirs["ray_version"], ray_version(), f"pip install ray=={theirs['ray_version']}")
    parts = 2 if os.environ.get("RAY_DEFAULT_PYTHON_VERSION_MATCH_LEVEL") == "minor" else 3
    wanted, ours = (".".join(each.split(".")[:parts]) for each in (theirs["python_version"], platform.python_version()))
    _compare("Python", wanted, ours, f"install Batchyard under Python {wanted}")


def read_terms(address: str, secret: str) -> Terms:
    """Raises EngineError unless this machine can join."""
    with closing(control_store(address, secret)) as store:
        check_ray(store)
        terms = msgspec.json.decode(_read(store, _TERMS), type=Terms)
    _compare("Batchyard", terms.version, __version__, "install that version, with its ray extra.")
    if not terms.head:
        # These are an earlier release's, which the head has stored and its server is about to replace.
        raise HeadUnreachableError(f"The Ray head at {address} is still starting.")
    return terms


def publish_terms(secret: str, terms: Terms) -> None:
    with closing(control_store(terms.head, secret)) as store:
        check_ray(store)
        store.put(_TERMS, msgspec.json.encode(terms))


def _compare(what: str, theirs: str, ours: str, remedy: str) -> None:
    if theirs != ours:
        raise EngineError(f"The cluster runs {what} {theirs} and this machine has {ours}. To match it, {remedy}")


def _read(store: ControlStore, key: str, **options: bytes) -> bytes:
    value = store.get(key, **options)
    if not value:
        raise HeadUnreachableError(
            f"The Ray head at {store.address} is still starting, or was not started by `batchyard serve`."
        )
    return value

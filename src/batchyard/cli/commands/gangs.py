"""The commands for the members of a gang, and the coordinator that they can be pointed at."""

import os
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING

import click

from batchyard.cli.commands.parameters import (
    Group,
    repeatable,
)
from batchyard.cli.errors import CommandError, InputError

if TYPE_CHECKING:
    from batchyard.member import Member

kv = Group("kv", help="Share values between the members of a gang.")

_timeout_option = click.option(
    "--timeout", type=float, metavar="SECONDS", help="Fail after this long. Default: no limit."
)


@click.command()
@click.argument("name")
@_timeout_option
@repeatable(
    "--role", "roles", metavar="NAME", help="Wait for this role; may be repeated. Default: all but background roles."
)
def barrier(name: str, timeout: float | None, roles: list[str] | None) -> None:
    """Inside a gang, wait until the other members have run this too."""
    with _member(name, *roles or ()) as me:
        me.barrier(name, timeout, roles=roles or ())


@kv.command("get")
@click.argument("key")
@_timeout_option
def get_key(key: str, timeout: float | None) -> None:
    """Wait until a key is set, and print its value. --timeout 0 does not wait."""
    with _member(key) as me:
        sys.stdout.buffer.write(me.get(key, timeout) + b"\n")
        sys.stdout.buffer.flush()


# So that a value may begin with a hyphen.
@kv.command("set", context_settings={"ignore_unknown_options": True})
@click.argument("key")
@click.argument("value")
def set_key(key: str, value: str) -> None:
    """Set a key, replacing any value that it has."""
    with _member(key) as me:
        me.set(key, os.fsencode(value))


@click.command()
@click.option("--listen", required=True, metavar="HOST:PORT", help="Where to listen; port 0 takes any free one.")
@repeatable(
    "--role", "roles", required=True, metavar="NAME=COUNT", help="A role and its number of tasks; may be repeated."
)
@click.option(
    "--heartbeat-timeout",
    type=float,
    metavar="SECONDS",
    help="Fail a task that is silent this long. Default: JAX 100, TensorFlow 10.",
)
@click.option(
    "--register-timeout", type=float, default=300, metavar="SECONDS", help="How long start-up waits for all tasks."
)
@click.option(
    "--shutdown-timeout", type=float, default=300, metavar="SECONDS", help="How long shutdown waits for all tasks."
)
def coordinator(
    listen: str, roles: list[str], heartbeat_timeout: float | None, register_timeout: float, shutdown_timeout: float
) -> None:
    """Serve TensorFlow's and JAX's coordination protocol in the foreground.

    The protocol has no credentials, so listen only on a network that you trust.
    """
    from batchyard.cli.admin.coordinator import serve

    serve(
        listen,
        roles,
        heartbeat_timeout=heartbeat_timeout,
        register_timeout=register_timeout,
        shutdown_timeout=shutdown_timeout,
    )


@contextmanager
def _member(*names: str) -> Iterator["Member"]:
    from batchyard import member

    try:
        for name in names:
            name.encode()
        yield member.current()
    except UnicodeEncodeError as error:
        raise InputError(f"the name {os.fsencode(error.object)!r} is not UTF-8") from None
    except (member.NotInGangError, ValueError) as error:
        raise InputError(str(error)) from None
    except member.GangError as error:
        raise CommandError(str(error)) from None

"""The commands for the members of a gang, and the coordinator that they can be pointed at."""

import os
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING, Annotated

import typer
from typer import Option

from batchyard.cli.errors import CommandError, InputError

if TYPE_CHECKING:
    from batchyard.member import Member

kv = typer.Typer(no_args_is_help=True, rich_markup_mode=None, help="Share values between the members of a gang.")

Timeout = Annotated[float | None, Option(metavar="SECONDS", help="Fail after this long. Default: no limit.")]


def barrier(
    name: str,
    timeout: Timeout = None,
    roles: Annotated[
        list[str] | None,
        Option(
            "--role", metavar="NAME", help="Wait for this role; may be repeated. Default: all but background roles."
        ),
    ] = None,
) -> None:
    """Inside a gang, wait until the other members have run this too."""
    with _member(name, *roles or ()) as me:
        me.barrier(name, timeout, roles=roles or ())


@kv.command("get")
def get_key(key: str, timeout: Timeout = None) -> None:
    """Wait until a key is set, and print its value. --timeout 0 does not wait."""
    with _member(key) as me:
        sys.stdout.buffer.write(me.get(key, timeout) + b"\n")
        sys.stdout.buffer.flush()


# So that a value may begin with a hyphen.
@kv.command("set", context_settings={"ignore_unknown_options": True})
def set_key(key: str, value: str) -> None:
    """Set a key, replacing any value that it has."""
    with _member(key) as me:
        me.set(key, os.fsencode(value))


def coordinator(
    listen: Annotated[str, Option(metavar="HOST:PORT", help="Where to listen; port 0 takes any free one.")],
    roles: Annotated[
        list[str], Option("--role", metavar="NAME=COUNT", help="A role and its number of tasks; may be repeated.")
    ],
    heartbeat_timeout: Annotated[
        float | None,
        Option(metavar="SECONDS", help="Fail a task that is silent this long. Default: JAX 100, TensorFlow 10."),
    ] = None,
    register_timeout: Annotated[float, Option(metavar="SECONDS", help="How long start-up waits for all tasks.")] = 300,
    shutdown_timeout: Annotated[float, Option(metavar="SECONDS", help="How long shutdown waits for all tasks.")] = 300,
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

"""The command is the client's first user, so these tests go through it."""

from tests.cli.conftest import alone, api, cli, hang_ups, latch, on_terminal, own_yard, quick, yard  # noqa: F401

"""The commands that put machines into a cluster, and list them."""

from pathlib import Path

import click

from batchyard.cli.commands.parameters import Bounded, data_option, flag, gpus_option, repeatable


@click.command("join-command")
@data_option
def join_command(data: Path | None) -> None:
    """Print the line that joins a machine to this server's cluster. It holds a secret."""
    from batchyard.cli.admin import access

    access.print_join_command(data)


@click.command()
@click.argument("head", metavar="HEAD:PORT")
@data_option
@click.option("--address", metavar="IP", help="This machine's address. Default: the one that faces the head.")
@click.option("--cores", type=Bounded(1), metavar="N", help="The cores to declare. Default: all.")
@gpus_option
@click.option("--vm-size", metavar="NAME", help="The vmSize by which pools pick this machine.")
@repeatable("--label", metavar="KEY=VALUE", help="A Ray label. May be repeated.")
def join(
    head: str,
    data: Path | None,
    address: str | None,
    cores: int | None,
    gpus: str | None,
    vm_size: str | None,
    label: list[str] | None,
) -> None:
    """Keep this machine in a cluster, in the foreground. `batchyard join-command` prints the whole line."""
    from batchyard.cli.admin.join import join, parse_labels

    labels = parse_labels([*(label or ()), *([] if vm_size is None else [f"vm-size={vm_size}"])])
    join(head, data, address=address, cores=cores, gpus=gpus, labels=labels)


@click.command()
@data_option
@flag("--json", "as_json", help="Print a JSON list.")
@click.option("--remove", metavar="HOST", help="Forget a machine that is down, with its nodes and their files.")
def machines(data: Path | None, as_json: bool, remove: str | None) -> None:
    """List the server's machines, with what their tasks have reserved."""
    from batchyard.cli.account.machines import list_machines, remove_machine
    from batchyard.cli.status.next_steps import NextSteps
    from batchyard.client.discovery import connect

    with connect(data) as client:
        if remove is None:
            list_machines(client, NextSteps(data), as_json=as_json)
        else:
            remove_machine(client, remove)

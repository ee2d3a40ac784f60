"""The commands that put machines into a cluster, and list them."""

from typing import Annotated

from typer import Argument, Option

from batchyard.cli.options import Data, Gpus


def join_command(data: Data = None) -> None:
    """Print the line that joins a machine to this server's cluster. It holds a secret."""
    from batchyard.cli.admin import access

    access.print_join_command(data)


def join(
    head: Annotated[str, Argument(metavar="HEAD:PORT", show_default=False)],
    data: Data = None,
    address: Annotated[
        str | None, Option(metavar="IP", help="This machine's address. Default: the one that faces the head.")
    ] = None,
    cores: Annotated[int | None, Option(min=1, metavar="N", help="The cores to declare. Default: all.")] = None,
    gpus: Gpus = None,
    vm_size: Annotated[str | None, Option(metavar="NAME", help="The vmSize by which pools pick this machine.")] = None,
    label: Annotated[list[str] | None, Option(metavar="KEY=VALUE", help="A Ray label. May be repeated.")] = None,
) -> None:
    """Keep this machine in a cluster, in the foreground. `batchyard join-command` prints the whole line."""
    from batchyard.cli.admin.join import join, parse_labels

    labels = parse_labels([*(label or ()), *([] if vm_size is None else [f"vm-size={vm_size}"])])
    join(head, data, address=address, cores=cores, gpus=gpus, labels=labels)


def machines(
    data: Data = None,
    as_json: Annotated[bool, Option("--json", help="Print a JSON list.")] = False,
    remove: Annotated[
        str | None, Option(metavar="HOST", help="Forget a machine that is down, with its nodes and their files.")
    ] = None,
) -> None:
    """List the server's machines, with what their tasks have reserved."""
    from batchyard.cli.account.machines import list_machines, remove_machine
    from batchyard.cli.status.next_steps import NextSteps
    from batchyard.client.discovery import connect

    with connect(data) as client:
        if remove is None:
            list_machines(client, NextSteps(data), as_json=as_json)
        else:
            remove_machine(client, remove)

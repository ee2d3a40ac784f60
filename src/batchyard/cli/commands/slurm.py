"""`batchyard slurm`: installs the commands by which Slurm's scripts and clients reach Batchyard."""

import sys
from collections.abc import Callable
from pathlib import Path

import click

from batchyard.cli.commands.parameters import PATH, Group
from batchyard.cli.errors import CommandError, printable
from batchyard.slurm.errors import SlurmError

group = Group("slurm", help="Install sbatch, srun, squeue and the like.")


@group.command()
@click.argument("folder", type=PATH, metavar="DIR")
def install(folder: Path) -> None:
    """Put sbatch, srun, squeue, sacct, scancel, sinfo and scontrol in a folder, such as ~/.local/bin."""
    from batchyard.slurm import install

    warnings = _attempt(install.install, folder)
    print(printable(f"Installed sbatch, srun, squeue, sacct, scancel, sinfo and scontrol in {folder}."))
    for warning in warnings:
        print(printable(f"Warning: {warning}"), file=sys.stderr)


@group.command()
@click.argument("folder", type=PATH, metavar="DIR")
def uninstall(folder: Path) -> None:
    """Remove from a folder what `install` put there."""
    from batchyard.slurm import install

    removed = _attempt(install.uninstall, folder)
    print(printable(f"Removed {', '.join(removed)}." if removed else f"{folder} has none of Batchyard's commands."))


def _attempt(action: Callable[[Path], list[str]], folder: Path) -> list[str]:
    try:
        return action(folder.absolute())
    except SlurmError as error:
        raise CommandError(str(error)) from None

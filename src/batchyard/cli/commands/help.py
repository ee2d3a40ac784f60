"""What helps a person to type the right thing: completion, and the job file's schema."""

import json

import click
from click.shell_completion import BashComplete, FishComplete, ZshComplete

_SHELLS = {shell.name: shell for shell in (BashComplete, ZshComplete, FishComplete)}


@click.command()
@click.argument("shell", type=click.Choice(_SHELLS))
@click.pass_context
def completion(context: click.Context, shell: str) -> None:
    """Print the script that lets Tab complete commands and ids.

    \b
    bash: eval "$(batchyard completion bash)"   in ~/.bashrc
    zsh:  eval "$(batchyard completion zsh)"    in ~/.zshrc, after compinit
    fish: batchyard completion fish | source    in config.fish
    """
    print(_SHELLS[shell](context.find_root().command, {}, "batchyard", "_BATCHYARD_COMPLETE").source())


@click.command()
def schema() -> None:
    """Print the JSON Schema of job files, for an editor."""
    from batchyard.cli.jobfile.grammar import json_schema

    print(json.dumps(json_schema(), indent=2))

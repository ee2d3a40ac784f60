"""What helps a person to type the right thing: the sections of --help, completion, and the job file's schema."""

import json
from enum import StrEnum
from typing import Any

# Typer offers completion only together with options that edit the user's start-up files. These two names avoid them,
# but are not its public interface: pyproject.toml bounds its version, and this import fails if either is gone.
from typer.completion import completion_init, get_completion_script  # type: ignore[attr-defined]
from typer.core import TyperGroup

_SECTIONS = {
    "Run work": ("run", "attach", "exec", "wait", "outputs", "cancel", "retry", "slurm"),
    "See what happens": ("jobs", "tasks", "top", "usage", "logs", "why", "stacks", "ui"),
    "Pools and nodes": ("pools", "nodes", "resize", "drain"),
    "Keep and remove": ("storage", "app", "delete"),
    "The server and its machines": (
        "serve",
        "stop",
        "env",
        "intercept",
        "backup",
        "metrics-token",
        "user",
        "machines",
        "join-command",
        "join",
    ),
    "For the members of a gang": ("barrier", "kv", "coordinator"),
}
_OTHERS = "Other commands"


class Shell(StrEnum):
    BASH = "bash"
    ZSH = "zsh"
    FISH = "fish"


class SectionedGroup(TyperGroup):
    """Typer draws sections only with Rich, which is slow to import."""

    def format_commands(self, ctx: Any, formatter: Any) -> None:
        visible = {name: command for name, command in self.commands.items() if not command.hidden}
        others = [name for name in visible if not any(name in names for names in _SECTIONS.values())]
        width = max(map(len, visible))
        for title, names in (*_SECTIONS.items(), (_OTHERS, others)):
            rows = [(name.ljust(width), visible[name].get_short_help_str(200)) for name in names if name in visible]
            if rows:
                with formatter.section(title):
                    formatter.write_dl(rows)


def enable_completion() -> None:
    """Lets the command answer the script that `completion` prints."""
    completion_init()


def completion(shell: Shell) -> None:
    """Print the script that lets Tab complete commands and ids.

    \b
    bash: eval "$(batchyard completion bash)"   in ~/.bashrc
    zsh:  eval "$(batchyard completion zsh)"    in ~/.zshrc, after compinit
    fish: batchyard completion fish | source    in config.fish
    """
    print(get_completion_script(prog_name="batchyard", complete_var="_BATCHYARD_COMPLETE", shell=shell))


def schema() -> None:
    """Print the JSON Schema of job files, for an editor."""
    from batchyard.cli.jobfile.grammar import json_schema

    print(json.dumps(json_schema(), indent=2))

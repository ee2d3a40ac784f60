"""Members whose command is one of PyTorch's launchers, which start processes of their own."""

import re
import shlex
from pathlib import PurePosixPath

_NAMED = re.compile(
    r"""(?<![\w.-])(torchrun|torch\.distributed\.(run|launch)|accelerate[\s'"-]+launch|accelerate\.commands\.\w+)"""
    r"(?![\w./-])"
)
# No part runs on over the start of another command, from where the same text would be read again.
_PATH = r"[^\s;&|(]*"
_QUOTED = r"""'[^']*'|"(?:\\.|[^"\\])*"|\\."""
_ASSIGNMENT = rf"""\w+=(?:{_QUOTED}|\$\([^()]*\)|[^\s;&|()'"])*+"""
_ACCELERATE = rf"(?:{_PATH}/)?accelerate[ -]launch|accelerate\.commands\.(?:launch|accelerate_cli launch)"
# Where a shell takes it for a command, and not for text that is passed to one.
_ACCELERATE_COMMAND = re.compile(
    rf"{_QUOTED}|(?P<command>(?:^|[;&|(\n])[^\S\n]*+"
    rf"(?:(?:{_ASSIGNMENT}|exec|env|time|then|do|else|{_PATH}\b(?:uv|poetry|pixi) run"
    rf"|{_PATH}python[\d.]*(?: -\w)* -m) +)*(?:{_ACCELERATE})(?=\s))"
)
_OTHER_MODE = re.compile(r"--(multi[_-]gpu|tpu|use[_-](deepspeed|fsdp|megatron))")
_OWN_WORLD = re.compile(r"--(nnodes|num[_-]machines|config[_-]file|standalone)|PET_NNODES")
_ONE_NODE = re.compile(r"--standalone\b|--nnodes[= ]1(:1)?(?![\d:])")
_SHELLS = frozenset({"sh", "bash", "dash", "zsh"})


def is_launcher(command_line: str) -> bool:
    """A launcher numbers its workers from 0, so each member's would take the same one of the GPUs that they all see."""
    return _NAMED.search(command_line) is not None


def forms_no_world(command_line: str) -> bool:
    """Whether it runs a launcher and leaves the number of machines at the default, which is one."""
    return is_launcher(command_line) and _OWN_WORLD.search(command_line) is None


def is_standalone(command_line: str) -> bool:
    """Such a torchrun meets nobody. With the gang's defaults it would wait ten minutes for the other nodes."""
    return is_launcher(command_line) and _ONE_NODE.search(command_line) is not None


def with_accelerate_on_cpus(arguments: list[str], host: str, port: str) -> list[str]:
    """`accelerate launch` overwrites ACCELERATE_USE_CPU and the master's address, and has only options for them.

    Without these, each member would train alone. They go first, so that the user's own options overrule them.
    """
    if _OTHER_MODE.search(line := shlex.join(arguments)):
        return arguments
    options = shlex.join(["--cpu", "--main_process_ip", host, "--main_process_port", port])

    def complete(script: str) -> str:
        return _ACCELERATE_COMMAND.sub(lambda found: f"{found[0]} {options}" if found["command"] else found[0], script)

    if len(arguments) > 2 and PurePosixPath(arguments[0]).name in _SHELLS and re.fullmatch(r"-\w*c\w*", arguments[1]):
        return [*arguments[:2], complete(arguments[2]), *arguments[3:]]
    return shlex.split(complete(line))

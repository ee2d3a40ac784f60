"""What a shell or another interpreter would make of a command line.

It finds the arguments that are themselves code, where a value could be taken for more than text, and refuses a line
that was written for a shell.
"""

import re
import shlex
from dataclasses import dataclass, field
from enum import Enum, auto
from posixpath import basename

_SHELL = re.compile(r"(ba|da|a|z|k|mk)?sh")
_SHELL_CODE_FLAG = re.compile(r"-[A-Za-z]*c[A-Za-z]*")
_SHELL_FLAG_WITH_VALUE = re.compile(r"[-+][A-Za-z]*[oO]|--rcfile|--init-file")
# Programs, and the option after which each takes code.
_CODE_FLAGS = {
    re.compile(r"(python|pypy)[0-9.]*|fish|t?csh|su|runuser|flock"): re.compile(r"-[A-Za-z]*c|--command"),
    re.compile(r"perl|ruby|node|Rscript|R|julia|lua|php"): re.compile(r"-[A-Za-z]*[eE]|-[pr]|--eval"),
}
_AWK = re.compile(r"[gmn]?awk")
_INTERPRETER = re.compile("|".join(each.pattern for each in (_SHELL, _AWK, *_CODE_FLAGS)))
_AWK_FLAG_WITH_VALUE = re.compile(r"-[vF]")
# The last four may take an argument for arithmetic, in which bash runs commands.
_EVALUATES_ITS_ARGUMENTS = {"eval", "ssh", "trap", "watch", "let", "[[", "declare", "typeset"}
# Keywords, assignments, and wrappers with their options.
_BEFORE_A_PROGRAM = re.compile(
    r"if|then|elif|else|while|until|do|[!{]|exec|time|command|env|sudo|nice|nohup|timeout|\w+=.*|[-0-9].*", re.DOTALL
)
_TOKEN = re.compile(r"\$?\(\(|\$\(|\$\{\w+\}|\$[{']|<<<|<<|.", re.DOTALL)
# Each has quoting rules of its own, or evaluates what it is given.
_NOT_FOLLOWED = {"$((", "${", "`"}
_NOT_FOLLOWED_UNLESS_QUOTED = {"((", "$'", "<<"}

_PIECE = re.compile(
    r"""\\. | '[^']*' | "[^"\\]*(?:\\.[^"\\]*)*"
      | (?P<operator> && | \|\|? | ; | >>? | (?<!\S)< | (?<!\S)&(?!\S) )
      # A line that is indented, or starts with an option or a quote, goes on with the arguments.
      | (?P<newline> \n(?=[\w./]) )
      | (?P<unclosed> ['"] )""",
    re.DOTALL | re.VERBOSE,
)
_LONGEST_SHOWN = 300


class Reading(Enum):
    """What a command does with an argument."""

    TEXT = auto()
    SHELL = auto()
    OTHER_CODE = auto()
    # It is joined to its neighbours, and the whole is code.
    PART_OF_CODE = auto()


def reading_after(words: list[str]) -> Reading:
    """How the argument that follows these words is read. The interpreter may come behind a wrapper such as env."""
    program = next((word for word in words if not _BEFORE_A_PROGRAM.fullmatch(word)), "")
    if basename(program) in _EVALUATES_ITS_ARGUMENTS:
        return Reading.PART_OF_CODE
    for position, name in enumerate(map(basename, words)):
        if not _INTERPRETER.fullmatch(name):
            continue
        rest = words[position + 1 :]
        if _SHELL.fullmatch(name) and _are_options(rest, _SHELL_FLAG_WITH_VALUE):
            if any(map(_SHELL_CODE_FLAG.fullmatch, rest)):
                return Reading.SHELL
        elif _takes_code_next(name, rest):
            return Reading.OTHER_CODE
    return Reading.TEXT


def _takes_code_next(program: str, arguments: list[str]) -> bool:
    if _AWK.fullmatch(program):
        return "-f" not in arguments and _are_options(arguments, _AWK_FLAG_WITH_VALUE)
    flags = (flag for name, flag in _CODE_FLAGS.items() if name.fullmatch(program))
    if not (arguments and any(flag.fullmatch(arguments[-1]) for flag in flags)):
        return False
    # Once a script or a module is named, the options are its own.
    return not any(word == "-m" or re.search(r"\.(py|pl|rb|js|R|jl|lua|php)$", word) for word in arguments)


def _are_options(words: list[str], takes_value: re.Pattern[str]) -> bool:
    remaining = iter(words)
    for word in remaining:
        if not word.startswith(("-", "+")) or (takes_value.fullmatch(word) and next(remaining, None) is None):
            return False
    return True


@dataclass
class _Level:
    """The script itself, or a part of it in parentheses."""

    # One of the two quotes, # in a comment, or empty.
    quote: str = ""
    # Of the command so far. The last is unfinished.
    words: list[str] = field(default_factory=lambda: [""])


def expansion_after(script: str, variable: str) -> str | None:
    """What to write after this start of a shell script, for a variable's value to appear there as it is.

    None if that is not certain. A shell does not parse what it expands, so a value cannot end a quote.
    """
    level = _level_after(script)
    if level is None or reading_after(level.words[:-1]) is not Reading.TEXT:
        return None
    expansion = "${" + variable + "}"
    return {'"': expansion, "'": f"'\"{expansion}\"'"}.get(level.quote, f'"{expansion}"')


def _level_after(script: str) -> _Level | None:
    levels, position = [_Level()], 0
    while match := _TOKEN.match(script, position):
        level, token, position = levels[-1], match[0], match.end()
        if level.quote in ("'", "#"):
            position = match.start() + 1
            _take(level, token[0])
        elif token == "\\":
            position += 1
        elif token in _NOT_FOLLOWED or (not level.quote and token in _NOT_FOLLOWED_UNLESS_QUOTED):
            return None
        elif token == "$(" or (token == "(" and not level.quote):
            level.words[-1] += token
            levels.append(_Level())
        elif token == ")" and not level.quote and len(levels) > 1:
            levels.pop()
        else:
            _take(level, token)
    # A backslash at the very end would escape what follows.
    return levels[-1] if position == len(script) else None


def _take(level: _Level, token: str) -> None:
    if level.quote == "#":
        if token == "\n":
            level.quote, level.words = "", [""]
    elif token == level.quote:
        level.quote = ""
    elif level.quote:
        level.words[-1] += token
    elif token in ("'", '"') or (token == "#" and not level.words[-1]):
        level.quote = token
    elif token in (";", "&", "|", "\n", ")"):
        level.words = [""]
    elif token in (" ", "\t"):
        level.words += [""] if level.words[-1] else []
    else:
        level.words[-1] += token


def check_needs_no_shell(line: str) -> None:
    """Without a shell, `a && b` would run `a` alone, and succeed."""
    line = line.strip()
    for piece in _PIECE.finditer(line):
        if piece["unclosed"]:
            return  # The model reports that.
        if piece["operator"]:
            problem = f"no shell reads this line, so {piece[0]} would reach the program as text. If it should, quote it"
        elif piece["newline"]:
            problem = "no shell reads these lines, so they would be one command. If they are, indent all but the first"
        else:
            continue
        script = shlex.quote(line) if line.isprintable() and len(line) <= _LONGEST_SHOWN else "'...'"
        raise ValueError(f"{problem}. For a shell, write: sh -c {script}")

"""Captures a batch script, and reads the options in its #SBATCH lines."""

import codecs
import os
import re
import sys
from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

from batchyard.slurm.errors import SlurmError
from batchyard.slurm.options import parser
from batchyard.slurm.options.parser import BAD_OPTION, Given

LARGEST_SCRIPT = 4 * 1024 * 1024
LONGEST_DIRECTIVES = 200_000

_PREFIX = "#SBATCH"
_LOOKS_LIKE_DIRECTIVE = re.compile(r"\s*#SBATCH\s+-|#sbatch\s+-")
_OTHER_SCHEDULER = re.compile(r"#(PBS|BSUB)\s+-")
_PIECE = re.compile(
    r"""(?P<gap>[ \t]+) | (?P<comment>\#.*) | (?P<bare>[^ \t'"\\\#]+) | \\(?P<escaped>.?)
      | '(?P<single>[^']*)' | "(?P<double>(?:[^"\\]|\\.)*)" | (?P<unfinished>.)""",
    re.VERBOSE | re.DOTALL,
)
# What word processors and web pages put in place of a hyphen, a quote or a space.
_TYPOGRAPHIC = re.compile("[\u00a0\u2010-\u2015\u2018\u2019\u201c\u201d\u2212]")


class Script(NamedTuple):
    text: bytes
    arguments: Sequence[str] = ()
    # Absolute, and empty if it came from no file.
    path: str = ""
    # The job's name, unless it is given one.
    name: str = "sbatch"


def wrapped(command: str) -> Script:
    return Script(b"#!/bin/sh\n%b\n" % os.fsencode(command), name="wrap")


def read(words: list[str]) -> Script:
    """From the file that the first word names, or else from standard input."""
    if not words:
        return Script(_cleaned(sys.stdin.buffer.read(LARGEST_SCRIPT + 1) if sys.stdin else b""))
    path = words[0]
    if "/" not in path and not os.path.exists(path):
        from shutil import which

        path = which(path, os.R_OK) or path
    try:
        with open(path, "rb") as file:
            text = file.read(LARGEST_SCRIPT + 1)
    except OSError as error:
        raise SlurmError(f"Unable to open file {path}: {error.strerror}") from None
    return Script(_cleaned(text), words[1:], os.path.abspath(path), os.path.basename(path))


def _cleaned(text: bytes) -> bytes:
    if text.startswith(b"\x7fELF"):
        raise SlurmError("this is a program, not a script. To submit a command, use --wrap 'COMMAND'")
    if len(text) > LARGEST_SCRIPT:
        raise SlurmError(f"the script is over {LARGEST_SCRIPT >> 20} MiB. Keep its data in a file beside it")
    text = text.removeprefix(codecs.BOM_UTF8)
    if not text.strip():
        raise SlurmError("the script is empty")
    if b"\0" in text:
        raise SlurmError("the script has NUL bytes, as UTF-16 and programs do. Save it as UTF-8, or use --wrap")
    first = text.partition(b"\n")[0]
    if b"\r" in first.rstrip(b"\r"):
        raise SlurmError("the script's lines end in a carriage return alone. Save it with Unix line endings")
    if not text.startswith(b"#!"):
        raise SlurmError("the script's first line must start with #! and name an interpreter, as in #!/bin/bash")
    # A script that starts as Unix text keeps its carriage returns, which may be data.
    return re.sub(rb"\r{1,2}\n", b"\n", text) if first.endswith(b"\r") else text


def directives(script: bytes, warn: Callable[[str], None], *, ignore_others: bool = False) -> Given:
    """Those above the first command. Of two that give one option, the later counts."""
    given: Given = {}
    foreign, length = None, 0
    lines = enumerate(os.fsdecode(script).split("\n"), 1)
    for number, line in lines:
        if line.strip() and not line.lstrip().startswith("#"):
            _warn_of_late_ones(line, lines, warn)
            break
        if line.startswith(_PREFIX):
            if (length := length + len(line)) > LONGEST_DIRECTIVES:
                limit = f"the {_PREFIX} lines may have {LONGEST_DIRECTIVES:,} characters in all"
                raise SlurmError(f"line {number} of the script: {limit}")
            try:
                given |= _options_in(line.removeprefix(_PREFIX).rstrip("\r"))
            except SlurmError as error:
                odd = _TYPOGRAPHIC.search(line)
                hint = f". The line has the typographic character U+{ord(odd[0]):04X}: retype it" if odd else ""
                raise SlurmError(f"line {number} of the script: {error}{hint}", error.status) from None
        elif _LOOKS_LIKE_DIRECTIVE.match(line):
            warn(f"line {number} of the script is a comment, as it does not start with exactly {_PREFIX}")
        elif foreign is None and (match := _OTHER_SCHEDULER.match(line)):
            foreign = f"line {number} of the script: Batchyard does not serve #{match[1]} lines"
    if foreign and not (ignore_others or "ignore-pbs" in given):
        raise SlurmError(f"{foreign}. Write them as {_PREFIX} lines, or pass over them with --ignore-pbs")
    return given


def _warn_of_late_ones(previous: str, lines: Iterator[tuple[int, str]], warn: Callable[[str], None]) -> None:
    for number, line in lines:
        # What follows may be a script that this one writes.
        if "<<" in previous or previous.startswith("#!"):
            return
        if line.startswith(_PREFIX):
            warn(f"line {number} of the script is a comment, as {_PREFIX} lines count only above the first command")
            return
        previous = line


def _options_in(line: str) -> Given:
    words = split(line)
    # It would pass for part of a value, as in a name that starts with it.
    if any(re.match(r"-\w\u00a0", word) for word in words):
        raise SlurmError("an option is followed by a no-break space", BAD_OPTION)
    given, rest = parser.parse("sbatch", words)
    if rest and rest[0].lower() in ("hetjob", "packjob"):
        raise SlurmError("Batchyard does not serve heterogeneous jobs. Use a gang with several roles in a job file")
    if rest:
        raise SlurmError(f"'{rest[0]}' is not an option. Quote a value that has spaces", BAD_OPTION)
    if "wrap" in given:
        raise SlurmError("--wrap takes the place of a script, so it belongs on the command line")
    return given


def split(line: str) -> list[str]:
    """As a shell would, but nothing is expanded, and a comment may start within a word."""
    words: list[list[str]] = [[]]
    for piece in _PIECE.finditer(line):
        kind = piece.lastgroup or ""
        if kind == "unfinished":
            raise SlurmError(f"the quote {piece[0]} is not closed", BAD_OPTION)
        if kind in ("gap", "comment"):
            words.append([])
        else:
            words[-1].append(re.sub(r'\\(["\\])', r"\1", piece[kind]) if kind == "double" else piece[kind])
    return ["".join(pieces) for pieces in words if pieces]

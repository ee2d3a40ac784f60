"""Refuses a command line that was written for a shell. Without one, `a && b` would run `a` alone, and succeed."""

import re
import shlex

_PIECE = re.compile(
    r"""\\. | '[^']*' | "[^"\\]*(?:\\.[^"\\]*)*"
      | (?P<operator> && | \|\|? | ; | >>? | (?<!\S)< | (?<!\S)&(?!\S) )
      # A line that is indented, or starts with an option or a quote, goes on with the arguments.
      | (?P<newline> \n(?=[\w./]) )
      | (?P<unclosed> ['"] )""",
    re.DOTALL | re.VERBOSE,
)
_LONGEST_SHOWN = 300


def check_needs_no_shell(line: str) -> None:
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

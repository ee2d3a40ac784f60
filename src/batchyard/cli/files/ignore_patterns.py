"""The patterns in one ignore file, with the meaning that git gives them.

A pattern speaks of the paths that it matches, and not of what lies below them: the search enters no ignored folder.
No match goes back over an earlier star, so many stars cost no more than their number.
"""

import codecs
import re
import string
from dataclasses import dataclass
from functools import cached_property

LARGEST_FILE = 4 * 1024 * 1024
MOST_LINES = 100_000
LONGEST_LINE = 4096

_STAR, _SLASH, _NOTHING = b"*", b"/", b"(?!)"
_SPECIAL = re.compile(rb"[*?\[\\]")
_WITHOUT_TRAILING_SPACES = re.compile(rb"(?: *+(?:\\.|[^ ]))*+", re.DOTALL)
_TOKEN = re.compile(rb"\[([!^]?+)(\]?+(?:\[:[^\]]*:\]|\\.|[^\]\\])*+)\]|\\?.", re.DOTALL)
_MEMBER = re.compile(rb"\[:([^\]]*):\]|\\?(.)(?:-\\?(.))?", re.DOTALL)
_CLASSES = {
    b"alnum": string.ascii_letters + string.digits,
    b"alpha": string.ascii_letters,
    b"blank": " \t",
    b"cntrl": "".join(map(chr, (*range(32), 127))),
    b"digit": string.digits,
    b"graph": string.ascii_letters + string.digits + string.punctuation,
    b"lower": string.ascii_lowercase,
    b"print": string.ascii_letters + string.digits + string.punctuation + " ",
    b"punct": string.punctuation,
    b"space": " \t\n\r",
    b"upper": string.ascii_uppercase,
    b"xdigit": string.hexdigits,
}


@dataclass
class _Pattern:
    line: int
    glob: bytes
    ignores: bool
    is_for_folders: bool

    def matches(self, path: bytes, name: bytes, is_folder: bool) -> bool:
        subject = path if _SLASH in self.glob else name
        return (is_folder or not self.is_for_folders) and self._regex.fullmatch(subject + _SLASH) is not None

    @cached_property
    def _regex(self) -> re.Pattern[bytes]:
        return re.compile(_translated(self.glob.removeprefix(_SLASH)))


class IgnorePatterns:
    def __init__(self, content: bytes) -> None:
        """Raises ValueError beyond a limit. Like git, it passes over a pattern that it cannot read."""
        # Git would take an old Mac's file for one line, and ignore nothing. Elsewhere a return may be part of a name.
        end = b"\n" if b"\n" in content else b"\r"
        if len(content) > LARGEST_FILE or content.count(end) > MOST_LINES:
            raise ValueError(f"an ignore file may have {MOST_LINES:,} lines in {LARGEST_FILE >> 20} MiB")
        # By the name that they end in, as a long file is mostly a list of paths. Under None if that has a wildcard.
        self._patterns: dict[bytes | None, list[_Pattern]] = {None: []}
        for number, line in enumerate(content.removeprefix(codecs.BOM_UTF8).split(end), start=1):
            if len(line) > LONGEST_LINE:
                raise ValueError(f"line {number} is over {LONGEST_LINE:,} bytes")
            trimmed = _WITHOUT_TRAILING_SPACES.match(line.removesuffix(b"\r"))
            if trimmed and (glob := trimmed[0].removeprefix(b"!").removesuffix(_SLASH)) and not line.startswith(b"#"):
                pattern = _Pattern(number, glob, not line.startswith(b"!"), trimmed[0].endswith(_SLASH))
                name = None if _SPECIAL.search(glob) else glob.rpartition(_SLASH)[2]
                self._patterns.setdefault(name, []).append(pattern)

    def ignores(self, path: bytes) -> bool | None:
        """What the last pattern that matches says, if any does. A folder's path ends in a slash."""
        bare, is_folder = path.removesuffix(_SLASH), path.endswith(_SLASH)
        name = bare.rpartition(_SLASH)[2]
        candidates = (*self._patterns.get(name, ()), *self._patterns[None])
        matching = (pattern for pattern in candidates if pattern.matches(bare, name, is_folder))
        last = max(matching, key=lambda pattern: pattern.line, default=None)
        return None if last is None else last.ignores


def _translated(glob: bytes) -> bytes:
    """A regular expression for a path with a slash after each of its names."""
    # For each name, what stands between its stars.
    names = [[b""]]
    for token in _TOKEN.finditer(glob):
        if token[0] in (_SLASH, b"\\/"):
            names.append([b""])
        elif token[0] == _STAR:
            names[-1].append(b"")
        else:
            names[-1][-1] += _one_byte(token)
    if _is_any_depth(names[-1]):
        names.append([b"", b""])
    runs = [b""]
    for pieces in names:
        if _is_any_depth(pieces):
            runs.append(b"")
        else:
            runs[-1] += _joined(pieces, b"[^/]*") + _SLASH
    return _joined(runs, b"(?:[^/]*+/)*")


def _is_any_depth(pieces: list[bytes]) -> bool:
    return len(pieces) > 2 and not any(pieces)


def _joined(pieces: list[bytes], gap: bytes) -> bytes:
    """The earliest place for a piece between two gaps leaves the most room for the rest, so no other is tried."""
    first, *others = pieces
    return (
        first + b"".join(b"(?>%b?%b)" % (gap, piece) for piece in others[:-1]) + (gap + others[-1] if others else b"")
    )


def _one_byte(token: re.Match[bytes]) -> bytes:
    if token[2] is None:
        return {b"?": b"[^/]", b"[": _NOTHING, b"\\": _NOTHING}.get(token[0]) or re.escape(token[0][-1:])
    members: set[int] = set()
    for member in _MEMBER.finditer(token[2]):
        if member[1] is None:
            members.update(member[2], range(ord(member[2]), ord(member[3] or member[2]) + 1))
        elif member[1] in _CLASSES:
            members.update(_CLASSES[member[1]].encode())
        else:
            return _NOTHING
    return b"(?!/)[%b%b]" % (b"^" if token[1] else b"", b"".join(b"\\x%02x" % each for each in sorted(members)))

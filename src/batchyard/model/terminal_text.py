"""A process's output as the plain text that a terminal would be left showing, for excerpts and searches."""

import re

# ECMA-48: a control sequence, a string such as a title, or a short escape. One that is left open ends with its line.
_ESCAPE = re.compile(
    r"\x1b(?:\[[0-?]*[ -/]*[@-~]?|[\]PX^_][^\x07\x1b\n]*(?:\x07|\x1b\\)?|[ -/]*[0-~]?)",
)
_CONTROL = re.compile(rf"(\r|\n|\x08|{_ESCAPE.pattern}|[\x00-\x07\x0b-\x1f\x7f-\x9f])")
_MOVE = re.compile(r"\x1b\[([0-9]{0,3})([A-GK])")
# The cursor moves no further right than this over empty space, and no more than this is blanked behind it.
_COLUMNS = 500


def as_shown(text: str) -> str:
    """Progress bars leave their last drawing, and no control character but tab and newline remains."""
    if text.replace("\n", "").isprintable():
        return text
    screen = _Screen()
    for index, part in enumerate(_CONTROL.split(text)):
        if index % 2:
            screen.obey(part)
        elif part:
            screen.write(part)
    return "\n".join("".join(line) for line in screen.lines)


def without_escapes(text: str) -> str:
    """Far quicker than `as_shown`, but what was drawn over is still there."""
    return _ESCAPE.sub("", text)


class _Screen:
    def __init__(self) -> None:
        self.lines: list[list[str]] = [[]]
        self._row = self._column = 0

    def write(self, text: str) -> None:
        line = self.lines[self._row]
        line += " " * (self._column - len(line))
        line[self._column : self._column + len(text)] = text
        self._column += len(text)

    def obey(self, control: str) -> None:
        if control == "\n":
            self._row, self._column = self._row + 1, 0
            if self._row == len(self.lines):
                self.lines.append([])
        elif control == "\r":
            self._column = 0
        elif control == "\b":
            self._move("D", 1)
        elif move := _MOVE.fullmatch(control):
            if move[2] == "K":
                self._erase(int(move[1] or 0))
            else:
                self._move(move[2], int(move[1] or 0) or 1)

    def _move(self, direction: str, count: int) -> None:
        if direction in "AF":
            self._row = max(self._row - count, 0)
        elif direction in "BE":
            self._row = min(self._row + count, len(self.lines) - 1)
        columns = {"C": self._column + count, "D": self._column - count, "E": 0, "F": 0, "G": count - 1}
        widest = max(len(self.lines[self._row]), _COLUMNS)
        self._column = min(max(columns.get(direction, self._column), 0), widest)

    def _erase(self, mode: int) -> None:
        line = self.lines[self._row]
        if mode == 1:
            # A terminal would have wrapped a longer line, and erases only the row that the cursor is in.
            start, end = max(self._column - _COLUMNS, 0), min(self._column + 1, len(line))
            line[start:end] = " " * (end - start)
        else:
            del line[0 if mode else self._column :]
            self._column = min(self._column, max(len(line), _COLUMNS))

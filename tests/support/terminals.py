"""The command on a real pseudo-terminal, as a person would have it."""

import fcntl
import os
import re
import select
import termios
import time


class Screen:
    def __init__(self, start, *arguments, size=(24, 100)):
        """`start` takes the arguments and Popen's keywords, and makes a new session."""
        self._ours, self._theirs = os.openpty()
        self.resize(*size)
        self._modes = termios.tcgetattr(self._theirs)
        self.shown = ""
        self._seen = 0
        streams = dict.fromkeys(("stdin", "stdout", "stderr"), self._theirs)
        self.process = start(*arguments, **streams, preexec_fn=lambda: fcntl.ioctl(0, termios.TIOCSCTTY, 0))

    def type(self, keys):
        os.write(self._ours, keys.encode())

    def resize(self, rows, columns):
        termios.tcsetwinsize(self._ours, (rows, columns))

    def expect(self, pattern):
        """The first match after the one before."""
        deadline = time.monotonic() + 45
        while not (found := re.compile(pattern).search(self.shown, self._seen)):
            assert time.monotonic() < deadline, f"no {pattern!r} in {self.shown!r}"
            self._read(0.1)
        self._seen = found.end()
        return found

    @property
    def is_raw(self):
        return not termios.tcgetattr(self._theirs)[3] & termios.ICANON

    def finish(self):
        """Returns the exit status, and checks that the terminal is as it was."""
        deadline = time.monotonic() + 45
        while self.process.poll() is None:
            assert time.monotonic() < deadline, f"still running after {self.shown!r}"
            self._read(0.02)
        while self._read(0):
            pass
        assert "Traceback" not in self.shown, self.shown
        assert termios.tcgetattr(self._theirs) == self._modes
        self.close()
        return self.process.returncode

    def close(self):
        """As closing the window does."""
        os.close(self._theirs)
        os.close(self._ours)

    def _read(self, seconds):
        if ready := select.select([self._ours], [], [], seconds)[0]:
            self.shown += os.read(self._ours, 65536).decode(errors="replace")
        return ready

"""A script's standard streams, and the copy of its output that becomes the task's log."""

import os
from collections.abc import Mapping
from contextlib import suppress

from batchyard.slurm.errors import SlurmError
from batchyard.slurm.record import JobRecord
from batchyard.slurm.wrapper import patterns

_CHUNK_BYTES = 1 << 20


class Streams:
    """The script writes to its files directly, so what it has printed is there for its next command to read."""

    def __init__(self, record: JobRecord, variables: Mapping[str, str]) -> None:
        self._record, self._variables = record, variables
        self._copies: list[_Copy] = []
        self.stdout = self._output(record.output or patterns.default_output(is_array=bool(record.array)), log=1)
        self.stderr = self._output(record.error, log=2) if record.error else self.stdout
        self.stdin = self._input(record.input) if record.input else 0

    def copy_to_log(self) -> None:
        for copy in self._copies:
            copy.catch_up()

    def _path(self, pattern: str) -> str:
        name = patterns.fill(
            patterns.of_script(pattern),
            job_id=self._variables["SLURM_JOB_ID"],
            name=self._record.name,
            user=self._record.user,
            node=self._variables["SLURMD_NODENAME"],
            array_job_id=self._variables.get("SLURM_ARRAY_JOB_ID"),
            array_index=self._variables.get("SLURM_ARRAY_TASK_ID"),
        )
        return os.path.join(self._record.work_dir, name)

    def _input(self, pattern: str) -> int:
        path = self._path(pattern)
        try:
            return os.open(path, os.O_RDONLY)
        except OSError as error:
            raise SlurmError(f"cannot read the input file {path}: {error.strerror}") from error

    def _output(self, pattern: str, log: int) -> int:
        path = self._path(pattern)
        try:
            file = patterns.open_output(path, append=self._record.append)
        except OSError as error:
            raise SlurmError(f"cannot write the output file {path}: {error.strerror}") from error
        # A file that may only be written is still good for the script.
        with suppress(PermissionError):
            if os.path.isfile(path) and not any(os.path.sameopenfile(file, copy.source) for copy in self._copies):
                self._copies.append(_Copy(os.open(path, os.O_RDONLY), log))
        return file


class _Copy:
    """What a file gains from now on."""

    def __init__(self, source: int, log: int) -> None:
        self.source, self._log = source, log
        self._offset = os.fstat(source).st_size

    def catch_up(self) -> None:
        """Only to the present end, which a fast writer would otherwise keep out of reach."""
        # The job must not fail for its log, as when another machine has removed the file.
        with suppress(OSError):
            size = os.fstat(self.source).st_size
            if size < self._offset:
                self._offset = 0
            while data := os.pread(self.source, min(size - self._offset, _CHUNK_BYTES), self._offset):
                self._offset += os.write(self._log, data)

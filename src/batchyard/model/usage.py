"""What processes and machines have used."""

import msgspec

from batchyard.model.times import Instant, Ticks


class Usage(msgspec.Struct, frozen=True, array_like=True, gc=False):
    """Of one launch and its descendants, or the sum of several. Sizes are in bytes."""

    wall_time: Ticks = 0
    user_time: Ticks = 0
    kernel_time: Ticks = 0
    peak_memory: int = 0
    read_bytes: int = 0
    write_bytes: int = 0
    read_operations: int = 0
    write_operations: int = 0

    def __add__(self, other: "Usage") -> "Usage":
        return Usage(
            self.wall_time + other.wall_time,
            self.user_time + other.user_time,
            self.kernel_time + other.kernel_time,
            max(self.peak_memory, other.peak_memory),
            self.read_bytes + other.read_bytes,
            self.write_bytes + other.write_bytes,
            self.read_operations + other.read_operations,
            self.write_operations + other.write_operations,
        )


class HostMetrics(msgspec.Struct, kw_only=True, frozen=True, gc=False):
    """A reading of a whole machine. All but the memory and the disk in use are counters that only grow."""

    time: Instant
    busy_cpu_seconds: float
    total_cpu_seconds: float
    memory_bytes: int
    disk_bytes: int
    disk_read_bytes: int
    disk_write_bytes: int
    disk_read_operations: int
    disk_write_operations: int
    network_in_bytes: int
    network_out_bytes: int

"""What the whole machine has and has used."""

import os
from contextlib import suppress
from pathlib import Path

from batchyard.agent.clock import now
from batchyard.agent.shim import cgroups
from batchyard.model.usage import HostMetrics


def machine_memory() -> int:
    """In bytes. In a container or a limited service, only so much is ours."""
    physical = os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")
    return min(physical, cgroups.memory_ceiling() or physical)


def read_host_metrics(directory: Path) -> HostMetrics:
    """The disk in use is that of the directory's file system. What a sandbox hides counts as 0."""
    import psutil  # Only pools that scale or report statistics need it.

    cpu, memory = psutil.cpu_times(), psutil.virtual_memory()
    # Time spent in guests is counted as user time already.
    total = sum(cpu) - cpu.guest - cpu.guest_nice
    disk, traffic, disk_bytes = None, [], 0
    with suppress(OSError, NotImplementedError):
        disk = psutil.disk_io_counters()
    with suppress(OSError):
        traffic = [counters for name, counters in psutil.net_io_counters(pernic=True).items() if name != "lo"]
    with suppress(OSError):
        disk_bytes = psutil.disk_usage(str(directory)).used
    return HostMetrics(
        time=now(),
        busy_cpu_seconds=total - cpu.idle - cpu.iowait,
        total_cpu_seconds=total,
        memory_bytes=memory.total - memory.available,
        disk_bytes=disk_bytes,
        disk_read_bytes=disk.read_bytes if disk else 0,
        disk_write_bytes=disk.write_bytes if disk else 0,
        disk_read_operations=disk.read_count if disk else 0,
        disk_write_operations=disk.write_count if disk else 0,
        network_in_bytes=sum(each.bytes_recv for each in traffic),
        network_out_bytes=sum(each.bytes_sent for each in traffic),
    )

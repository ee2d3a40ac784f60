"""Asks every agent what its machine uses, and sets that beside what the scheduler has reserved."""

import asyncio
from collections.abc import Container

from msgspec.structs import replace

from batchyard.core.explain import occupancy
from batchyard.model.protocol.file_requests import ReadUsage
from batchyard.model.protocol.readings import GpuReading, LaunchReading, MachineReading
from batchyard.model.replies.usage import GpuUsage, MachineUsage, TaskUsage
from batchyard.service import liveness
from batchyard.service.loop import Service


async def survey(service: Service, *, with_tasks: bool, only: Container[str] | None = None) -> list[MachineUsage]:
    """A machine that gives no figures in time is listed without them, and does not hold up the rest for long."""
    machines = await service.apply(occupancy.machines, with_tasks=with_tasks)
    machines = [machine for machine in machines if only is None or machine.machine in only]
    measured = await asyncio.gather(*(_measured(service, machine) for machine in machines))
    return sorted(measured, key=lambda each: (each.hostname, each.machine))


async def _measured(service: Service, machine: MachineUsage) -> MachineUsage:
    if machine.problem:
        return machine
    launches = tuple((task.key, task.gpu_ids) for task in machine.tasks)
    request = ReadUsage(gpus=tuple(gpu.id for gpu in machine.gpus), launches=launches)
    if await service.liveness.find_silent([machine.machine]):
        return replace(machine, problem="Its agent does not answer.")
    try:
        async with asyncio.timeout(liveness.SILENT_SECONDS):
            reply = await service.ask(machine.machine, request)
    except ConnectionError:
        return replace(machine, problem="Its agent is out of reach.")
    except TimeoutError:
        return replace(machine, problem="Its agent gave no figures in time.")
    return replace(machine, problem=reply.reason) if reply.usage is None else _with_figures(machine, reply.usage)


def _with_figures(machine: MachineUsage, reading: MachineReading) -> MachineUsage:
    gpus, launches = {each.id: each for each in reading.gpus}, {each.order: each for each in reading.launches}
    return replace(
        machine,
        problem=reading.gpu_problem,
        clock=reading.clock,
        cpu_seconds=reading.cpu_seconds,
        memory=reading.memory,
        total_memory=reading.total_memory,
        gpus=tuple(_gpu(gpu, gpus.get(gpu.id)) for gpu in machine.gpus),
        tasks=tuple(_task(task, launches.get(task.key)) for task in machine.tasks),
    )


def _gpu(gpu: GpuUsage, reading: GpuReading | None) -> GpuUsage:
    if reading is None:
        return gpu
    use = reading.use
    return replace(gpu, name=reading.name, busy=use.busy, memory=use.memory, total_memory=reading.total_memory)


def _task(task: TaskUsage, reading: LaunchReading | None) -> TaskUsage:
    """There is no reading of a task that has just ended, or has yet to reach its agent."""
    if reading is None:
        return task
    return replace(
        task,
        seconds=reading.seconds,
        clock=reading.clock,
        cpu_seconds=reading.cpu_seconds,
        memory=reading.memory,
        gpu_busy=reading.gpus.busy,
        gpu_memory=reading.gpus.memory,
    )

"""Tells the user's code from libraries, and a launch's working processes from those that start or serve them."""

import re
from collections.abc import Sequence
from typing import NamedTuple

from batchyard.model.stacks import Frame

_LIBRARY = re.compile(
    r"/(site|dist)-packages/|/lib(64)?/python3\.\d+t?/|^<frozen |/__autograph_generated_file"
    # An installed command's script, and our own package where it is installed for editing.
    r"|/bin/[^/.]+$|/src/batchyard/"
)
_WRAPPER = re.compile(r"^_|<|^(wrap|inner$|decorate|error_handler$)")
_LAUNCHER = re.compile(
    r"/torch/distributed/(run\.py|launch\.py|launcher/)|/torch/multiprocessing/spawn\.py"
    r"|/accelerate/commands/|/deepspeed/launcher/|/(subprocess|multiprocessing/popen_fork)\.py"
)
_HELPER = re.compile(
    r"/torch/utils/data/_utils/worker\.py|/torch/_inductor/compile_worker/|/multiprocessing/resource_tracker\.py"
)
_POOL_WORKER = {("pool.py", "worker"), ("process.py", "_process_worker")}
_COLLECTIVE = re.compile(
    r"all_?reduce|all_?gather|all_to_all|reduce_scatter|broadcast|barrier|sync_global_devices"
    r"|^(init_process_group|wait_for_everyone)$"
)
# Calls that run collectives, or wait for their results, in compiled code. It is matched against "file:function".
_HIDDEN_COLLECTIVE = re.compile(
    r"/torch/autograd/\w+\.py:(backward|grad)$|/torch/cuda/\w+\.py:synchronize$|/torch/nn/parallel/distributed\.py:"
    r"|/torch/distributed/(fsdp/|_composable/|pipelining/|_functional_collectives\.py)"
    r"|/jax/_src/(api\.py:(block_until_ready|device_get|effects_barrier)|array\.py:_value|interpreters/pxla\.py:__call__)$"
    r"|/tensorflow/python/(eager/polymorphic_function/atomic_function\.py:|framework/ops\.py:_numpy$)"
)


class Place(NamedTuple):
    # The user's innermost line, or else a library's.
    frame: Frame
    # The library's function that this line has called, if it is written in Python.
    call: str
    # For other members, as far as its frames show.
    waits: bool


def place_of(frames: Sequence[Frame]) -> Place:
    own = next((depth for depth, frame in enumerate(frames) if not is_library(frame)), None)
    if own is None:
        frame = next((frame for frame in frames if _is_collective(frame)), None)
        return Place(frame or frames[0], "", frame is not None)
    called = frames[:own][::-1]
    calls = [frame for frame in called if is_public(frame)] or called
    return Place(frames[own], name_of(calls[0]) if calls else "", any(map(_is_collective, called)))


def _is_collective(frame: Frame) -> bool:
    name = name_of(frame)
    return bool(_COLLECTIVE.search(name) or _HIDDEN_COLLECTIVE.search(f"{frame.file}:{name}"))


def is_library(frame: Frame) -> bool:
    return _LIBRARY.search(frame.file) is not None


def is_public(frame: Frame) -> bool:
    """Decorators put their own frames between a call and the function that it names."""
    return "<locals>" not in frame.function and not _WRAPPER.search(name_of(frame))


def name_of(frame: Frame) -> str:
    return frame.function.rpartition(".")[2]


def since_fork(frames: Sequence[Frame]) -> tuple[Frame, ...]:
    """A child of multiprocessing still has the frames in which its parent started it."""
    for depth, frame in enumerate(frames):
        if name_of(frame) == "_bootstrap" and frame.file.endswith("/multiprocessing/process.py"):
            return tuple(frames[: depth + 1])
    return tuple(frames)


def is_launcher(frames: Sequence[Frame]) -> bool:
    """For a process with Python children. Lightning's first rank starts the others, but then trains as they do."""
    return any(_LAUNCHER.search(frame.file) for frame in frames)


def serves_parent(frames: Sequence[Frame]) -> bool:
    return any(
        _HELPER.search(frame.file) or (is_library(frame) and (_base_name(frame), frame.function) in _POOL_WORKER)
        for frame in frames
    )


def location(frame: Frame) -> str:
    return f"{_base_name(frame)}:{frame.line}"


def _base_name(frame: Frame) -> str:
    return frame.file.rpartition("/")[2]

"""Fits a PyTorch launcher to its gang as the launcher starts, however deep in the member's scripts that is.

It runs in the user's Python, which may be as old as 3.8 and need not have Batchyard.
"""

from __future__ import annotations

import os
import sys

_TORCHRUN = ("torchrun", "torch.distributed.run", "torch.distributed.launch")
_ACCELERATE = ("accelerate", "accelerate-launch", "accelerate.commands.launch", "accelerate.commands.accelerate_cli")
# The options of torchrun that take no value.
_FLAGS = ("--standalone", "-m", "--module", "--no-python", "--run-path", "--use-env", "--virtual-local-rank")


def _program() -> str:
    if sys.argv[0] != "-m":
        return os.path.basename(sys.argv[0])
    # The module's name is not in sys.argv yet, and sys.orig_argv needs Python 3.10.
    with open("/proc/self/cmdline", "rb") as file:
        name = os.fsdecode(file.read().split(b"\0")[-len(sys.argv) - 1])
    return name[2:] if name.startswith("-m") else name


def _torchrun_options() -> set[str]:
    """Those before the script, whose own may have the same names."""
    options, words = set(), iter(sys.argv[1:])
    for word in words:
        if not word.startswith("-") or word == "--":
            break
        name, equals, _ = word.replace("_", "-").partition("=")
        options.add(name)
        if not equals and name not in _FLAGS:
            next(words, None)
    return options


def _refuse_standalone() -> None:
    options, nodes = _torchrun_options(), os.environ.get("PET_NNODES", "1")
    if "--standalone" in options and "--nnodes" not in options and nodes.partition(":")[0] != "1":
        sys.stderr.write(
            f"batchyard: torchrun --standalone cannot meet the gang's other members, and would wait for {nodes} nodes. "
            "Remove --standalone to train in one world, or add --nnodes 1 to let each member work alone.\n"
        )
        sys.stderr.flush()
        # Python takes SystemExit here for a failure of its own start.
        os._exit(2)


def _keep_own_gpu() -> None:
    """A launcher numbers its workers from 0, so each member's would take the first of the GPUs that they all see."""
    shared = os.environ.pop("BATCHYARD_SHARED_GPUS", None)
    if shared is None:
        return
    own = os.environ.pop("BATCHYARD_OWN_GPU")
    if os.environ.get("PET_MONITOR_INTERVAL", "").startswith("batchyard:"):
        del os.environ["PET_MONITOR_INTERVAL"]
    # A script that has chosen devices keeps them.
    if os.environ.get("CUDA_VISIBLE_DEVICES") == shared:
        os.environ.update(CUDA_VISIBLE_DEVICES=own, LOCAL_RANK="0", LOCAL_WORLD_SIZE="1")
        os.environ.update(GROUP_RANK=os.environ["BATCHYARD_RANK"], GROUP_WORLD_SIZE=os.environ["BATCHYARD_WORLD_SIZE"])


def _start() -> None:
    program = _program()
    if program in _TORCHRUN:
        _refuse_standalone()
    if program in _TORCHRUN + _ACCELERATE:
        _keep_own_gpu()


def _run_hidden_module() -> None:
    """Python imports only the first module of this name, and the user or the system may have one too."""
    here = os.path.dirname(__file__)
    sys.path[:] = [entry for entry in sys.path if entry != here]
    ours = sys.modules.pop(__name__)
    try:
        __import__(__name__)
    except ModuleNotFoundError as error:
        if error.name != __name__:
            raise
    finally:
        sys.modules.setdefault(__name__, ours)


if __name__ == "sitecustomize":
    try:
        _start()
    finally:
        _run_hidden_module()

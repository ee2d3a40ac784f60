"""What only its machine can settle for a member of a PyTorch gang."""

import re
from pathlib import Path

from batchyard.host.accelerators import sees_accelerator
from batchyard.model.protocol.messages import Launch
from batchyard.training import startup
from batchyard.training.environment import USE_CPU
from batchyard.training.launchers import with_accelerate_on_cpus

_GRANTS_DEVICES = re.compile(r"--(device|privileged|runtime)(?![\w-])")


def fit_to_machine(launch: Launch, environment: dict[str, str], root: Path = Path("/")) -> list[str]:
    """Adds to the variables, and returns the arguments."""
    if launch.is_pytorch_peer and launch.container is None:
        # A container has no such folder, and its image's PYTHONPATH would be lost.
        environment["PYTHONPATH"] = ":".join(filter(None, (*startup.__path__, environment.get("PYTHONPATH"))))
    if not launch.may_need_cpus:
        return launch.arguments
    reaches_devices = launch.container is None or _GRANTS_DEVICES.search(launch.container.container_run_options or "")
    if not (reaches_devices and sees_accelerator(environment, root)):
        # Without it, accelerate and Hugging Face's Trainer ignore their ranks where there is no accelerator.
        environment.setdefault(USE_CPU, "true")
    if environment.get(USE_CPU) != "true":
        return launch.arguments
    return with_accelerate_on_cpus(launch.arguments, environment["MASTER_ADDR"], environment["MASTER_PORT"])

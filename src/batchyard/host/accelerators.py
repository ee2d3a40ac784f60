"""Finds accelerators that PyTorch can train on, whether or not Batchyard hands them out."""

from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path

# NVIDIA's and AMD's, which an empty CUDA_VISIBLE_DEVICES hides.
_CUDA = ("dev/nvidia[0-9]*", "dev/kfd")
_OTHERS = (
    # /dev/accel would also match the inference chips of laptops.
    "sys/bus/pci/drivers/habanalabs/*:*",
    # Intel's cards. Its integrated graphics, which most desktops have, are on bus 0.
    *(f"sys/bus/pci/drivers/{driver}/*:{bus}:*" for driver in ("i915", "xe") for bus in ("[!0]?", "0[!0]")),
    # Trainium, Ascend and Cambricon.
    *("dev/neuron[0-9]*", "dev/davinci[0-9]*", "dev/cambricon_dev[0-9]*"),
)
# Google's disks and network cards have the same vendor.
_GOOGLE = "0x1ae0"
_TPUS = frozenset({"0x0027", "0x0056", "0x005e", "0x0062", "0x0063", "0x006f", "0x0076"})


def sees_accelerator(environment: Mapping[str, str], root: Path = Path("/")) -> bool:
    """Whether a process with these variables would find one."""
    patterns = _OTHERS if environment.get("CUDA_VISIBLE_DEVICES") in ("", "-1") else _CUDA + _OTHERS
    return any(any(root.glob(pattern)) for pattern in patterns) or any(map(_is_tpu, root.glob("sys/bus/pci/devices/*")))


def _is_tpu(device: Path) -> bool:
    with suppress(OSError):
        return (device / "vendor").read_text().strip() == _GOOGLE and (device / "device").read_text().strip() in _TPUS
    return False

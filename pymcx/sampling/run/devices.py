"""Where the chains run, and how many of them suit it."""

import ctypes
import os
import re

from pymcx.backend.program import Device
from pymcx.backend.runtime import tf
from pymcx.errors import ArgumentError, SamplingError
from pymcx.resources import allowed_cores
from pymcx.target import Target

WIDTH = 8  # A block on a CPU has this many chains, since eight float64 values fill the widest vector register.
GPU_CHAINS = 32  # A GPU's threads work in groups of this many. More chains would only make a default fit larger.
# With more unknowns, further chains would make a default fit large, and keep the host busy for seconds.
FEW_UNKNOWNS = 256
GPU_WIDTHS = (256, 128, 64, 32)
GPU_ENTRIES = 2**18  # The most entries in a block's positions, of which warm-up holds hundreds at once.


def parse_device(given: object) -> Device:
    """The device that `device=` names, whether or not this machine has it."""
    if given is None:
        return Device()
    match = isinstance(given, str) and re.fullmatch(r"/?(?:device:)?(cpu|gpu)(?::(\d+))?", given.lower())
    if not match:
        raise ArgumentError(f'device must be None, "cpu" or "gpu", or a numbered one such as "gpu:1", not {given!r}.')
    return Device(f"/{match[1].upper()}:{int(match[2] or 0)}")


def require(device: Device) -> None:
    """Raises unless this process can use `device`."""
    if device == Device():
        return
    kind = "GPU" if device.is_gpu else "CPU"
    physical = tf.config.get_visible_devices(kind)
    if device.is_gpu and not physical:
        raise SamplingError(f'device="gpu" needs a GPU, but {_why_no_gpu()} Without device=, the run uses the CPU.')
    count = sum(len(tf.config.get_logical_device_configuration(x) or [x]) for x in physical)
    if not device.is_gpu:  # A Session makes its own logical CPUs.
        count = max(count, allowed_cores(), 2)
    if device.number >= count:
        raise ArgumentError(f'device names {kind} {device.number}, and the last here is "{kind.lower()}:{count - 1}".')


def _why_no_gpu() -> str:
    """The first link that is missing, from the user's settings to CUDA's libraries. TensorFlow only logs it."""
    install = '`pip install "tensorflow[and-cuda]"`'
    if tf.config.list_physical_devices("GPU"):
        return "tf.config.set_visible_devices has hidden every one."
    if os.environ.get("CUDA_VISIBLE_DEVICES", "0").strip() in ("", "-1"):
        return "CUDA_VISIBLE_DEVICES hides every one."
    if not tf.test.is_built_with_cuda():
        return f"this TensorFlow was built without CUDA. On Linux with an NVIDIA card, run {install}."
    try:
        ctypes.CDLL("libcuda.so.1")
    except OSError as error:
        return (
            f"NVIDIA's driver did not load ({error}). Install it until `nvidia-smi` lists the card, and run {install}."
        )
    return (
        f"TensorFlow found no card or could not load CUDA's libraries. See that `nvidia-smi` lists the card, and run "
        f"{install}. With TF_CPP_MIN_LOG_LEVEL=0 and TF_CPP_MAX_VLOG_LEVEL=1, TensorFlow names what it lacks."
    )


def default_chains(target: Target, device: Device) -> int:
    """It must not depend on the number of cores, or the draws would."""
    return GPU_CHAINS if device.is_gpu and target.dimension <= FEW_UNKNOWNS else WIDTH


def block_width(target: Target, device: Device, chains: int) -> int:
    """The number of chains that run together and share a metric."""
    if device.is_gpu:
        widest = next((width for width in GPU_WIDTHS if width * target.dimension <= GPU_ENTRIES), GPU_WIDTHS[-1])
        return min(max(chains, WIDTH), widest)
    return WIDTH if chains > WIDTH // 2 else WIDTH // 2

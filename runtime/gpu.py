"""Detect NVIDIA GPUs and prepare the CUDA libraries, without importing a framework."""

import contextlib
import ctypes
import functools
import os
from importlib.util import find_spec
from pathlib import Path

DEVICE_DIRECTORY = Path("/dev")
DRIVER_LIBRARY = "libcuda.so.1"
MAX_NAME_BYTES = 256


def is_gpu_expected() -> bool:
    """Return whether this machine or container has a GPU that the user has not hidden."""
    is_hidden = os.environ.get("CUDA_VISIBLE_DEVICES", "all").strip() in ("", "-1")
    return not is_hidden and any(DEVICE_DIRECTORY.glob("nvidia[0-9]*"))


def list_gpu_names() -> list[str]:
    """Return the model of each GPU that CUDA exposes to this process."""
    try:
        driver, count = ctypes.CDLL(DRIVER_LIBRARY), ctypes.c_int()
    except OSError:
        return []
    if driver.cuInit(0) or driver.cuDeviceGetCount(ctypes.byref(count)):
        return []
    names = []
    for index in range(count.value):
        device, name = ctypes.c_int(), ctypes.create_string_buffer(MAX_NAME_BYTES)
        driver.cuDeviceGet(ctypes.byref(device), index)
        driver.cuDeviceGetName(name, MAX_NAME_BYTES, device)
        names.append(name.value.decode())
    return names


@functools.cache
def preload_cusolver() -> None:
    """Load pip's cuSOLVER. TensorFlow 2.21's RUNPATH omits it, so TensorFlow would list no GPU."""
    if not (spec := find_spec("nvidia")):
        return
    for directory in spec.submodule_search_locations or ():
        for path in Path(directory).glob("cusolver/lib/libcusolver.so.*"):
            with contextlib.suppress(OSError):  # training reports a GPU that stays unusable
                ctypes.CDLL(str(path))

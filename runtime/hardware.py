"""Detect hardware capabilities and set framework defaults, without importing a framework."""

import ctypes
import functools
import gc
import os
import platform
from pathlib import Path

from pixelrail.runtime import gpu

CPU_INFO = Path("/proc/cpuinfo")


@functools.cache
def has_bfloat16() -> bool:
    """Return whether oneDNN can use native bfloat16. Emulation is slower than float32."""
    max_isa = os.environ.get("ONEDNN_MAX_CPU_ISA", "ALL").upper()
    if not any(name in max_isa for name in ("ALL", "DEFAULT", "BF16", "FP16", "AMX", "AVX10")):
        return False
    return CPU_INFO.exists() and "avx512_bf16" in CPU_INFO.read_text()


@functools.cache
def has_fast_int8() -> bool:
    """Return whether int8 matrix products beat float32. AMD Zen 1 and 2 have one int multiplier."""
    return not (CPU_INFO.exists() and "cpu family\t: 23\n" in CPU_INFO.read_text())


def get_machine_fingerprint() -> str:
    """Return the hardware properties that `model.precision: auto` depends on."""
    return f"bfloat16={has_bfloat16()} int8={has_fast_int8()} gpus={gpu.list_gpu_names()}"


def configure_frameworks() -> None:
    """Set environment variables that the frameworks read on import. User values take precedence."""
    if platform.machine() == "x86_64":
        # TensorFlow enables oneDNN by default only with AVX-512, but AVX2 also benefits.
        os.environ.setdefault("TF_ENABLE_ONEDNN_OPTS", "1")
    os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "2")
    os.environ.setdefault("HF_HUB_DISABLE_TELEMETRY", "1")
    # ONNX Runtime otherwise uploads usage events, the first before its API can disable them.
    os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")
    os.environ.setdefault("GCSFS_NO_TELEMETRY", "1")
    os.environ["KERAS_BACKEND"] = "tensorflow"
    # The first process would otherwise reserve all of each GPU's memory.
    os.environ.setdefault("TF_FORCE_GPU_ALLOW_GROWTH", "true")
    if gpu.is_gpu_expected():
        gpu.preload_cusolver()


def release_memory() -> None:
    """Collect a graph's reference cycles, and make glibc return the freed pages to the OS."""
    gc.collect()
    if trim := getattr(ctypes.CDLL(None), "malloc_trim", None):
        trim(0)

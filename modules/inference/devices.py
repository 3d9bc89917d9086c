"""Configure TensorFlow's use of GPUs."""

import tensorflow as tf

from pixelrail.runtime.gpu import is_gpu_expected, list_gpu_names
from pixelrail.schema.errors import UsageError


def disable_tf32() -> None:
    """Compute float32 in full. TF32's error alone can exceed the probes' tolerance on a CPU."""
    tf.config.experimental.enable_tensor_float_32_execution(False)


def prepare_training_devices() -> None:
    """Disable TF32, and raise `UsageError` if training would ignore this machine's GPU."""
    disable_tf32()
    if is_gpu_expected() and not tf.config.list_physical_devices("GPU"):
        remedy = (
            f'Install the CUDA libraries: pip install "tensorflow[and-cuda]=={tf.__version__}".'
            if list_gpu_names()
            else "CUDA lists no device: check CUDA_VISIBLE_DEVICES, and that LD_LIBRARY_PATH has "
            "the directory of the driver's libcuda.so.1."
        )
        raise UsageError(
            f"This machine has an NVIDIA GPU that TensorFlow cannot use. {remedy} "
            "To train on the CPU, set CUDA_VISIBLE_DEVICES=-1."
        )

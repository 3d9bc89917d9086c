"""Choose the devices and the precision to train with."""

import functools
import json
import os

import numpy as np
import tensorflow as tf

from pixelrail.runtime.hardware import has_bfloat16
from pixelrail.schema.config.sections import Config, Precision
from pixelrail.schema.errors import UsageError


def choose_precision(config: Config) -> Precision:
    """Return the backbone's compute precision. Weights, heads and losses stay float32."""
    if config.model.precision == "int8":  # which applies to the feature pass alone
        return "float32"
    if config.model.precision != "auto":
        return config.model.precision
    if tf.config.list_logical_devices("GPU"):
        return "float16"
    return "bfloat16" if has_bfloat16() else "float32"


def choose_strategy(config: Config) -> tf.distribute.Strategy:
    name = config.train.strategy
    if name == "multi_worker":
        return join_cluster()
    if name == "mirrored" or (name == "auto" and len(tf.config.list_logical_devices("GPU")) > 1):
        devices = tf.config.list_logical_devices("GPU") or tf.config.list_logical_devices("CPU")
        return tf.distribute.MirroredStrategy(devices)
    return tf.distribute.get_strategy()


@functools.cache
def join_cluster() -> tf.distribute.MultiWorkerMirroredStrategy:
    """Join the workers in TF_CONFIG. This must come before the process's first TensorFlow op."""
    is_chief()
    return tf.distribute.MultiWorkerMirroredStrategy()


def is_chief() -> bool:
    try:
        tf_config = json.loads(os.environ["TF_CONFIG"])
        chief_type = "chief" if "chief" in tf_config["cluster"] else "worker"
        return (tf_config["task"]["type"], tf_config["task"]["index"]) == (chief_type, 0)
    except (KeyError, ValueError):
        raise UsageError(
            "train.strategy: multi_worker requires TF_CONFIG with `cluster` and `task` keys."
        ) from None


def broadcast_message(message: bytes = b"") -> bytes:
    """Return the chief's `message` on every worker. All workers must call this collectively."""
    strategy = join_cluster()

    def broadcast_array(array: np.ndarray) -> np.ndarray:
        def get_replica_value(context: tf.distribute.experimental.ValueContext) -> tf.Tensor:
            return tf.constant(array * (context.replica_id_in_sync_group == 0), tf.int64)

        values = strategy.experimental_distribute_values_from_function(get_replica_value)
        return strategy.reduce("sum", values, None).numpy()

    (length,) = broadcast_array(np.array([len(message)]))
    padded = np.frombuffer(message.ljust(length + 1, b"\0"), np.uint8)
    return broadcast_array(padded).astype(np.uint8).tobytes()[:length]

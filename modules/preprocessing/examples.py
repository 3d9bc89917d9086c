"""Parse the tensors in Transform's records."""

import numpy as np
import tensorflow as tf
from tensorflow.core.framework.tensor_pb2 import TensorProto


def parse_tensor(serialized: bytes, dtype: type[np.generic]) -> np.ndarray:
    return tf.make_ndarray(TensorProto.FromString(serialized)).astype(dtype, copy=False)

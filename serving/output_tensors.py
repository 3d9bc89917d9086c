"""Predictions as the output tensors of the Open Inference Protocol, for the gateway and Triton."""

from collections.abc import Sequence

import numpy as np

from pixelrail.schema.base import Record
from pixelrail.serving.predictions import Prediction

DATATYPES = {"O": "BYTES", "b": "BOOL", "f": "FP32", "i": "INT32"}  # by NumPy's `dtype.kind`


class TensorMetadata(Record):
    name: str
    datatype: str
    shape: tuple[int, ...]  # -1 is the batch size


def stack_outputs(predictions: Sequence[Prediction]) -> dict[str, np.ndarray]:
    """Return the outputs of `serving_default`. In a BYTES tensor, text is str and a file bytes."""
    rows = [prediction.to_outputs() for prediction in predictions]
    return {name: _stack_values([row[name] for row in rows]) for name in rows[0]}


def describe_outputs(prediction: Prediction) -> list[TensorMetadata]:
    """Return the metadata of the outputs of the model that made `prediction`."""
    return [
        TensorMetadata(
            name=name, datatype=DATATYPES[tensor.dtype.kind], shape=(-1, *tensor.shape[1:])
        )
        for name, tensor in stack_outputs([prediction]).items()
    ]


def _stack_values(values: list) -> np.ndarray:
    first = np.array(values[0], object).flat[0]
    if isinstance(first, str | bytes):
        return np.array(values, object)  # NumPy's string dtypes drop trailing null bytes
    return np.array(values, {bool: "?", int: "<i4"}.get(type(first), "<f4"))

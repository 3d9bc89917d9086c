"""Convert model outputs to and from JSON values, with TF Serving's encoding of bytes."""

import base64
import binascii
from collections.abc import Mapping
from typing import Any

import numpy as np


def encode_outputs(outputs: Mapping[str, Any]) -> dict[str, Any]:
    def encode_value(value: Any) -> Any:
        if isinstance(value, bytes):
            return {"b64": base64.b64encode(value).decode()}
        return value.tolist() if isinstance(value, np.ndarray | np.generic) else value

    return {name: encode_value(value) for name, value in outputs.items()}


def decode_bytes(value: bytes | str | Mapping[str, str]) -> bytes:
    """Decode a string output. TF Serving writes its bytes into the JSON unencoded, even a PNG's."""
    if isinstance(value, bytes):
        return value
    if isinstance(value, str):
        return value.encode(errors="surrogateescape")
    return binascii.a2b_base64("".join(value["b64"].split()), strict_mode=True)

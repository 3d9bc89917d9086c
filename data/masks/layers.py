"""Merge one binary layer per class (a file, a page or a band) into one index mask."""

from collections.abc import Iterable

import numpy as np

from pixelrail.schema.errors import AmbiguousMaskError, InvalidMaskError


def merge_layers(layers: Iterable[np.ndarray | None], unit: str) -> np.ndarray:
    """Return 0 for the background and N for the Nth layer. `unit` names a layer in errors."""
    merged = None
    for number, layer in enumerate(layers, 1):
        if layer is None:
            continue
        merged = np.zeros(layer.shape, np.uint16) if merged is None else merged
        if layer.shape != merged.shape:
            raise InvalidMaskError(f"The mask's {unit}s differ in size. Export them at one size.")
        is_class = layer != 0
        if (layer[is_class] != layer.max()).any():
            raise AmbiguousMaskError(
                f"The mask has several {unit}s, and {unit} {number} is not binary. Export one "
                f"{unit} with a value per class, or one binary {unit} per class."
            )
        if other := int(merged[is_class].max(initial=0)):
            raise AmbiguousMaskError(
                f"The mask's {unit}s {other} and {number} overlap. Give each pixel one class."
            )
        merged[is_class] = number
    if merged is None:
        raise InvalidMaskError(f"The mask has no {unit}. Export it again.")
    return merged

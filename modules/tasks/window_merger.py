"""The interface by which a tiled task merges its predictions for the windows of a large image."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from typing import Any

import numpy as np

from pixelrail.data.rasters.windows import Size, Window
from pixelrail.modules.tasks.definition import Outputs
from pixelrail.schema.records.model_card import ModelCard

type MaskSink = Callable[[Window, np.ndarray, np.ndarray], None]
"""Receives a part of the image, its mask values, and which of its pixels are not nodata."""


class WindowMerger(ABC):
    """Windows overlap by a tile. Their `core`s do not, and cover the oriented image of `size`.

    Args:
        preview_step: The preview has every `preview_step`th row and column of the image.
        write_mask: Given only if the task's `file_kinds` has "mask".
    """

    def __init__(
        self, card: ModelCard, size: Size, preview_step: int, write_mask: MaskSink | None
    ) -> None:
        self.card, self.size = card, size
        self.preview_step, self.write_mask = preview_step, write_mask

    @abstractmethod
    def add_window(
        self, window: Window, core: Window, outputs: Outputs | None, is_valid: np.ndarray
    ) -> None:
        """Keep the part of `window`'s `outputs` that is in `core`. None: the core is all nodata."""

    @abstractmethod
    def merge_outputs(self) -> dict[str, Any]:
        """Return the whole image's `output_keys` and `probabilities`."""

    @abstractmethod
    def get_preview_outputs(self) -> dict[str, Any]:
        """Return the `output_keys` at the scale of the preview, for its overlay."""

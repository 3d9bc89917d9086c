"""Merge the masks of a large image's windows."""

import functools
import io
from typing import Any

import numpy as np
from PIL import Image

from pixelrail.data.codecs.conversion import encode_png
from pixelrail.data.masks.colors import encode_mask_value, pack_colors
from pixelrail.data.rasters.windows import Window
from pixelrail.modules.tasks.definition import Outputs
from pixelrail.modules.tasks.window_merger import WindowMerger


class MaskMerger(WindowMerger):
    """Nodata pixels get the value of the first class, and do not count toward its fraction."""

    def __init__(self, *arguments: Any) -> None:
        super().__init__(*arguments)
        assert self.card.mask_encoding
        self._codes = list(map(encode_mask_value, self.card.mask_encoding.values))
        values = np.array(self.card.mask_encoding.values)
        self._background = values.astype(np.uint16 if values.max() > 255 else np.uint8)[0]
        self._pixel_counts = np.zeros(len(values), np.int64)

    def add_window(
        self, window: Window, core: Window, outputs: Outputs | None, is_valid: np.ndarray
    ) -> None:
        values, is_valid = self._create_blank(core.size), is_valid[core.get_slices(window)]
        if outputs:
            predicted = np.asarray(Image.open(io.BytesIO(outputs["mask"]), formats=["PNG"]))
            where = is_valid[..., None] if values.ndim == 3 else is_valid
            np.copyto(values, predicted[core.get_slices(window)], where=where)
            codes = pack_colors(values) if values.ndim == 3 else values
            counts = [np.count_nonzero(codes == code) for code in self._codes[1:]]
            self._pixel_counts += [np.count_nonzero(is_valid) - sum(counts), *counts]
        if self.write_mask:
            self.write_mask(core, values, is_valid)
        step = self.preview_step
        part = values[-core.top % step :: step, -core.left % step :: step]
        top, left = -(-core.top // step), -(-core.left // step)
        self._preview[top : top + part.shape[0], left : left + part.shape[1]] = part

    def merge_outputs(self) -> dict[str, Any]:
        """The mask is empty, because only `write_mask` receives it."""
        fractions = self._pixel_counts / max(int(self._pixel_counts.sum()), 1)
        return {"mask": b"", "probabilities": fractions.astype(np.float32)}

    def get_preview_outputs(self) -> dict[str, Any]:
        return {"mask": encode_png(Image.fromarray(self._preview))}

    @functools.cached_property
    def _preview(self) -> np.ndarray:
        return self._create_blank(tuple(-(-side // self.preview_step) for side in self.size))

    def _create_blank(self, size: tuple[int, ...]) -> np.ndarray:
        return np.full(size + self._background.shape, self._background)

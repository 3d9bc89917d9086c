"""The geometry of one random augmentation, which an image and its target share."""

from dataclasses import dataclass

import numpy as np
from PIL import Image


@dataclass(frozen=True)
class Warp:
    """Crops `box` from a frame, resizes it to `size` x `size`, then flips it horizontally."""

    box: tuple[float, float, float, float]  # x1, y1, x2, y2, in pixels of the frame
    size: int
    is_flipped: bool

    def __call__(
        self, array: np.ndarray, method: Image.Resampling = Image.Resampling.NEAREST
    ) -> np.ndarray:
        resized = np.asarray(Image.fromarray(array).resize((self.size,) * 2, method, self.box))
        return resized[:, ::-1] if self.is_flipped else resized

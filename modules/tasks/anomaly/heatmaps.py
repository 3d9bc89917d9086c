"""Resize a model's grid of patch scores, and draw it on its image."""

import numpy as np
from PIL import Image

from pixelrail.data.images.visualization import render_gradient
from pixelrail.modules.evaluation.operating_points import to_logit

# By the difference of a pixel's logit from the threshold's: RGBA, from invisible to red.
COLOR_STOPS = {
    0.0: (255, 230, 0, 0),
    1.2: (255, 200, 0, 100),
    3.0: (255, 90, 0, 130),
    6.0: (220, 0, 60, 150),
}
LAYER_SIZE = 512


def resize_logits(heatmap: np.ndarray, size: int) -> np.ndarray:
    """Return [size, size] logits. Scores saturate, so they are not interpolated directly."""
    logits = Image.fromarray(to_logit(np.asarray(heatmap, float)).astype(np.float32))
    return np.asarray(logits.resize((size, size), Image.Resampling.BICUBIC))


def render_heatmap(image: Image.Image, heatmap: np.ndarray, threshold: float) -> Image.Image:
    """Tint the regions that are above `threshold`."""
    margins = resize_logits(heatmap, min(LAYER_SIZE, max(image.size))) - to_logit(threshold)
    return render_gradient(image, margins, COLOR_STOPS, Image.Resampling.BILINEAR)

"""Measure how much each region of an image raises a score, by masking it. Any model supports it."""

import itertools
from collections.abc import Callable, Iterable, Iterator

import numpy as np
from PIL import Image

from pixelrail.modules.evaluation.operating_points import to_logit
from pixelrail.schema.records.preprocessing import PreprocessingSpec

GRID_SIZE = 6  # cells per side of the model input
WINDOW_SIZE = 2  # cells per side of a mask; a smaller one hardly changes a transformer's output
WINDOW_COUNT = (GRID_SIZE + WINDOW_SIZE - 1) ** 2
HEATMAP_SIZE = 30

type Scorer = Callable[[Iterable[np.ndarray]], Iterable[float]]
"""Maps RGB images to one label's probabilities, in order."""


def compute_heatmap(
    pixels: np.ndarray, size: tuple[int, int], spec: PreprocessingSpec, score_images: Scorer
) -> np.ndarray:
    """Return the drop in log-odds when a region is masked, on a grid that spans the image.

    Args:
        pixels: The model input, [input_size, input_size, 3] uint8.
        size: The oriented image's height and width. What a center crop removes gets 0.
    """
    windows = _create_windows()
    masked = _mask_windows(pixels, windows)
    images = (_pad_crop(image, spec) for image in itertools.chain([pixels], masked))
    unmasked, *logits = to_logit(np.array(list(score_images(images)), float))
    cells = np.tensordot(unmasked - np.array(logits), windows, 1) / windows.sum(0)
    return _project_to_image(cells, size, spec)


def _create_windows() -> np.ndarray:
    """Return [windows, rows, columns] of 0 or 1. Some overhang, to cover every cell equally."""
    offsets = np.arange(GRID_SIZE) - np.arange(1 - WINDOW_SIZE, GRID_SIZE)[:, None]
    bands = (offsets >= 0) & (offsets < WINDOW_SIZE)
    return np.array([np.outer(*pair) for pair in itertools.product(bands, bands)], np.float32)


def _mask_windows(pixels: np.ndarray, windows: np.ndarray) -> Iterator[np.ndarray]:
    """Blend into the median color, since a gray or sharp square would look like an object."""
    difference = np.median(pixels, (0, 1)) - pixels
    for window in windows:
        fine = Image.fromarray(window).resize((HEATMAP_SIZE,) * 2, Image.Resampling.NEAREST)
        alpha = np.asarray(fine.resize(pixels.shape[1::-1], Image.Resampling.BILINEAR))
        yield np.rint(pixels + alpha[..., None] * difference).astype(np.uint8)


def _pad_crop(pixels: np.ndarray, spec: PreprocessingSpec) -> np.ndarray:
    """Return an image that the model's resize and center crop turn back into `pixels`."""
    margin = spec.resize - spec.input_size
    return np.pad(pixels, [(margin // 2, margin - margin // 2)] * 2 + [(0, 0)], "edge")


def _project_to_image(
    cells: np.ndarray, size: tuple[int, int], spec: PreprocessingSpec
) -> np.ndarray:
    centers, weights = (np.arange(HEATMAP_SIZE) + 0.5) / HEATMAP_SIZE, []
    for length in size:
        seen_fraction = spec.crop / spec.resize * min(size) / length if spec.crop else 1
        positions = ((centers - 0.5) / seen_fraction + 0.5) * GRID_SIZE
        basis = [np.interp(positions, np.arange(GRID_SIZE) + 0.5, row) for row in np.eye(GRID_SIZE)]
        weights.append(np.array(basis) * ((positions >= 0) & (positions <= GRID_SIZE)))
    return (weights[0].T @ cells @ weights[1]).astype(np.float32)

"""Generate a synthetic dataset of metal parts, for trying Pixelrail without real images."""

from pathlib import Path

import numpy as np
from PIL import Image

from pixelrail.data.codecs import exif
from pixelrail.data.demo.scene import Scene

_SCALES = ((1, 1), (1, 1.125), (1, 1.25), (1.125, 1))  # height and width, relative to `side`
_ORIENTATIONS = (1, 1, 1, 1, 1, 3, 6, 8)
_INVERSE_ORIENTATIONS = {6: 8, 8: 6}


def draw_demo(directory: Path, task: str, count: int, seed: int = 0, side: int = 256) -> None:
    """Write `count` images with annotations for `task`. `side` is the short side in pixels.

    Each image depends only on `seed` and its index, so a larger `count` extends the dataset.
    """
    # Imported lazily: this function's import path is public, so it stays in a lower layer.
    from pixelrail.modules.tasks.registry import get_task

    annotate = get_task(task).demo.annotate
    for index in range(count):
        rng = np.random.default_rng([seed, index])
        height, width = (round(side * scale) for scale in _SCALES[rng.integers(len(_SCALES))])
        scene = Scene(height, width, rng)
        stem = f"part-{index:04d}"
        subdirectory = annotate(scene, index, directory, stem)
        orientation = int(rng.choice(_ORIENTATIONS))
        _save_image(scene.render_image(), orientation, directory / subdirectory / f"{stem}.jpg")


def _save_image(image: Image.Image, orientation: int, path: Path) -> None:
    """Save as a camera does: unrotated pixels and an EXIF orientation tag."""
    stored = exif.apply_orientation(image, _INVERSE_ORIENTATIONS.get(orientation, orientation))
    path.parent.mkdir(parents=True, exist_ok=True)
    stored.save(path, quality=92, exif=exif.PREFIX + exif.encode_orientation(orientation))

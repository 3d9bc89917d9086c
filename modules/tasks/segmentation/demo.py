"""The demo's masks: palette PNGs of scratches and rust."""

from pathlib import Path

import numpy as np
from PIL import Image

from pixelrail.data.demo.scene import Scene
from pixelrail.data.images.visualization import get_class_colors
from pixelrail.modules.tasks.definition import DemoSpec

CLASSES = ("background", "scratch", "rust")  # in the order of the palette
DEFECTS = (("rust", "scratch"), ("scratch",), ("rust", "scratch"), ("rust",))
OVERRIDES = ("model.backbone=resnet18", "preprocess.resize=128")


def annotate_scene(scene: Scene, number: int, directory: Path, stem: str) -> str:
    indices = np.zeros(scene.shape, np.uint8)
    for defect in DEFECTS[number % len(DEFECTS)]:
        indices[scene.paint_defect(defect)] = CLASSES.index(defect)
    mask = Image.fromarray(indices)
    mask.putpalette([channel for color in get_class_colors(len(CLASSES)) for channel in color])
    (directory / "masks").mkdir(parents=True, exist_ok=True)
    mask.save(directory / "masks" / f"{stem}.png")
    return "images"


DEMO = DemoSpec(CLASSES, 160, OVERRIDES, annotate_scene, "images")

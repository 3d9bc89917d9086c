"""The demo's layout, which is MVTec AD's: good parts to train on, and defects with masks."""

from pathlib import Path

from PIL import Image

from pixelrail.data.demo.scene import Scene
from pixelrail.modules.tasks.anomaly.targets import CLASSES
from pixelrail.modules.tasks.definition import DemoSpec

DIRECTORIES = (
    *("test/good", "test/scratch", "test/good", "test/rust"),
    *["train/good"] * 8,
)


def annotate_scene(scene: Scene, number: int, directory: Path, stem: str) -> str:
    subdirectory = DIRECTORIES[number % len(DIRECTORIES)]
    if (defect := subdirectory.partition("/")[2]) != "good":
        path = directory / "ground_truth" / defect / f"{stem}_mask.png"
        path.parent.mkdir(parents=True, exist_ok=True)
        Image.fromarray(scene.paint_defect(defect)).convert("L").save(path)
    return subdirectory


DEMO = DemoSpec(CLASSES, 240, (), annotate_scene, "test")

"""The demo's labels: a directory for each kind of defect."""

from pathlib import Path

from pixelrail.data.demo.scene import Scene
from pixelrail.modules.tasks.definition import DemoSpec

CLASSES = ("good", "scratch", "dent", "rust")


def annotate_scene(scene: Scene, number: int, directory: Path, stem: str) -> str:
    if (label := CLASSES[number % len(CLASSES)]) != "good":
        scene.paint_defect(label)
    return label


DEMO = DemoSpec(CLASSES, 400, ("model.backbone=resnet18",), annotate_scene)

"""The demo's labels: a manifest that lists each part's defects, if any."""

from pathlib import Path

from pixelrail.data.demo.scene import Scene
from pixelrail.modules.tasks.definition import DemoSpec

CLASSES = ("scratch", "dent", "rust")
IMAGE_DIRECTORY = "images"


def annotate_scene(scene: Scene, number: int, directory: Path, stem: str) -> str:
    """Each bit of `number` selects one defect."""
    labels = [name for bit, name in enumerate(CLASSES) if number >> bit & 1]
    for name in reversed(labels):  # rust would cover the others
        scene.paint_defect(name)
    directory.mkdir(parents=True, exist_ok=True)
    with (directory / "labels.csv").open("a" if number else "w", encoding="utf-8") as file:
        header = "" if number else "path,labels\n"
        file.write(f"{header}{IMAGE_DIRECTORY}/{stem}.jpg,{';'.join(labels)}\n")
    return IMAGE_DIRECTORY


DEMO = DemoSpec(CLASSES, 400, ("model.backbone=resnet18",), annotate_scene, IMAGE_DIRECTORY)

"""Generate format_1.tar.xz: two output directories written by commit c54f23b, and their inputs.

The archive stands for what users have on disk, so never generate it with newer code:

    git clone . /tmp/c54f23b && git -C /tmp/c54f23b checkout c54f23b && make -C /tmp/c54f23b setup
    /tmp/c54f23b/.venv/bin/python tests/compatibility/generate_format_1.py

`classify/out` has four runs: pushed (version 1), refused, pushed (version 2) and, after a rollback
to version 1 (version 3), held. `segment/out` has one pushed run. `expected` has the `--json` output
of that commit's commands. The models are trained from random weights on generated images.
"""

import json
import os
import shutil
import socket
import subprocess
import sys
import tarfile
from pathlib import Path

import numpy as np
from PIL import Image

ROOT = Path("/tmp/pixelrail-format-1")  # stored in ML Metadata, so it must not name a machine
ARCHIVE = Path(__file__).resolve().with_name("format_1.tar.xz")
FORBIDDEN_PATHS = (b"/work/", b"/root/", b"/home/", b"/Users/", os.fsencode(sys.prefix))
IMAGE_SIZE = 48
MODEL_SOURCE = """\
import keras


def build_classifier(shape, classes):
    return keras.Sequential([
        keras.Input(shape),
        keras.layers.Conv2D(4, 3, activation="relu"),
        keras.layers.GlobalAveragePooling2D(),
        keras.layers.Dense(classes),
    ])


def build_constant_classifier(shape, classes):
    return keras.Sequential([
        keras.Input(shape),
        keras.layers.GlobalAveragePooling2D(),
        keras.layers.Rescaling(0.0),
        keras.layers.Dense(classes),
    ])


def build_segmenter(shape, classes):
    return keras.Sequential([keras.Input(shape), keras.layers.Conv2D(classes, 1)])
"""
CONFIG_TEMPLATE = """\
data: {{path: {task}/data}}
preprocess: {{resize: 32}}
model: {{custom: "models.py:{function}", precision: float32}}
train: {{epochs: 8, batch_size: 8, learning_rate: 0.03, augment: false}}
gate: {{max_drop: 0.2}}
"""
RECORDED_COMMANDS = {
    "predict-classify": "predict classify/out classify/unseen",
    "predict-classify-version-2": "predict classify/out classify/unseen --model-version 2",
    "predict-segment": "predict segment/out segment/unseen/images",
    "runs-classify": "runs classify/out",
    "runs-segment": "runs segment/out",
    "diff": "diff classify/out 1 3",
    "lineage": "lineage classify/out",
}


def enlarge_cells(cells: np.ndarray) -> Image.Image:
    image = Image.fromarray(cells.astype(np.uint8))
    return image.resize((IMAGE_SIZE, IMAGE_SIZE), Image.Resampling.NEAREST)


def save_image(image: Image.Image, path: Path) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    image.save(path)


def write_labeled_images(directory: Path, seeds: range) -> None:
    for seed in seeds:
        label, tint = (("red", (90, 0, 0)), ("blue", (0, 0, 90)))[seed % 2]
        cells = np.random.default_rng(seed).integers(0, 160, (6, 6, 3)) + tint
        save_image(enlarge_cells(cells), directory / label / f"{seed:04d}.png")


def write_masked_images(directory: Path, seeds: range) -> None:
    for seed in seeds:
        generator = np.random.default_rng(seed)
        mask = generator.random((4, 4)) < 0.4
        cells = generator.integers(0, 100, (4, 4, 3)) + mask[..., None] * (150, 0, 0)
        save_image(enlarge_cells(cells), directory / "images" / f"{seed:04d}.png")
        save_image(enlarge_cells(mask * 255), directory / "masks" / f"{seed:04d}.png")


def run_command(command: str) -> str:
    executable = Path(sys.executable).with_name("pixelrail")
    arguments = [executable, *command.split(), "--json"]
    process = subprocess.run(arguments, stdout=subprocess.PIPE, text=True, cwd=ROOT)
    if not process.stdout:
        raise SystemExit(f"`pixelrail {command}` exited with code {process.returncode}.")
    return process.stdout


def run_pipeline(task: str, expected_state: str, *overrides: str) -> None:
    options = " ".join(f"--set {override}" for override in overrides)
    output = run_command(f"run {task}.yaml --out {task}/out {options}")
    if json.loads(output)["state"] != expected_state:
        raise SystemExit(f"Expected state {expected_state}, received: {output}")
    (ROOT / "expected" / f"run-{task}-{expected_state}.json").write_text(output)


def generate_directories() -> None:
    (ROOT / "expected").mkdir(parents=True)
    (ROOT / "models.py").write_text(MODEL_SOURCE)
    for task, function in (("classify", "build_classifier"), ("segment", "build_segmenter")):
        (ROOT / f"{task}.yaml").write_text(CONFIG_TEMPLATE.format(task=task, function=function))

    write_labeled_images(ROOT / "classify/data", range(80))
    write_labeled_images(ROOT / "classify/unseen", range(1000, 1004))
    run_pipeline("classify", "pushed")
    run_pipeline("classify", "refused", "model.custom=models.py:build_constant_classifier")
    write_labeled_images(ROOT / "classify/data", range(80, 86))
    run_pipeline("classify", "pushed", "train.epochs=3")
    run_command("rollback classify/out 1")
    run_pipeline("classify", "held", "train.seed=1")

    write_masked_images(ROOT / "segment/data", range(40))
    write_masked_images(ROOT / "segment/unseen", range(1000, 1002))
    run_pipeline("segment", "pushed")

    for name, command in RECORDED_COMMANDS.items():
        (ROOT / "expected" / f"{name}.json").write_text(run_command(command))


def remove_owner(member: tarfile.TarInfo) -> tarfile.TarInfo:
    return member.replace(uid=0, gid=0, uname="", gname="", deep=False)


def write_archive() -> None:
    for path in list(ROOT.rglob("events.out.tfevents.*")):  # TensorBoard adds the host name
        path.rename(path.with_name(path.name.replace(socket.gethostname(), "localhost")))
    for path in filter(Path.is_file, ROOT.rglob("*")):
        content = path.read_bytes()
        if found := [text for text in FORBIDDEN_PATHS if text in content]:
            raise SystemExit(f"{path} contains machine paths: {found}")
    with tarfile.open(ARCHIVE, "w:xz", preset=9) as archive:
        archive.add(ROOT, arcname=".", filter=remove_owner)


if __name__ == "__main__":
    generate_directories()
    write_archive()
    shutil.rmtree(ROOT)

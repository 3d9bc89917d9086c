import csv
import io
from datetime import date

import numpy as np
import pytest
from PIL import Image
from upath import UPath

from pixelrail.data.images.validation import validate_image
from pixelrail.data.sources.discovery import open_source
from pixelrail.modules.tasks.registry import list_target_formats
from pixelrail.schema.config.loader import load_config
from pixelrail.schema.config.sections import Limits
from pixelrail.serving.monitoring.label_sampler import LabelSampler
from pixelrail.serving.predictions import Prediction

MARCH, APRIL = date(2027, 3, 31), date(2027, 4, 1)


def submit_image(sampler, confidence, today=MARCH, task="classify"):
    """Submit a distinct image per confidence, with an EXIF rotation and an author's name."""
    exif = Image.Exif()
    exif[0x0112], exif[0x013B] = 6, "Ada Lovelace"
    pixels = np.random.default_rng(int(confidence * 100)).integers(0, 255, (20, 40, 3), np.uint8)
    Image.fromarray(pixels).save(file := io.BytesIO(), "JPEG", exif=exif, comment="Ada Lovelace")
    prediction = Prediction(
        version=1,
        confidence=confidence,
        size=(40, 20),
        task=task,
        classes=("=cat",),
        probabilities=np.ones(1),
        features=np.zeros(1),
        brightness=0.5,
        task_outputs={"labels": ("=cat",)},
    )
    if sampler.should_keep(prediction, today):
        sampler.save_image(validate_image(file.getvalue(), Limits()), prediction, today)


def read_confidences(month):
    with (month / "manifest.csv").open(newline="") as file:
        paths = [row["path"] for row in csv.DictReader(file)]
    assert sorted(paths) == sorted(f"photos/{path.name}" for path in (month / "photos").iterdir())
    return [float(path[7:13]) for path in paths]


def test_label_sampler_keeps_lowest_confidence_across_restarts(tmp_path):
    for confidences in ([0.9, 0.8, 0.8, 0.95, 0.3], [0.99, 0.4, 0.3]):
        sampler = LabelSampler(UPath(tmp_path), 3)
        for confidence in confidences:
            submit_image(sampler, confidence)
    assert read_confidences(tmp_path / "2027-03") == [0.3, 0.4, 0.8]


def test_label_sampler_caps_each_month_separately(tmp_path):
    sampler = LabelSampler(UPath(tmp_path), 1)
    submit_image(sampler, 0.2)
    submit_image(sampler, 0.9, APRIL)
    assert (read_confidences(tmp_path / "2027-03"), read_confidences(tmp_path / "2027-04")) == (
        [0.2],
        [0.9],
    )


def test_label_sampler_applies_orientation_and_strips_metadata(tmp_path):
    submit_image(LabelSampler(UPath(tmp_path), 1), 0.5)
    (path,) = (tmp_path / "2027-03/photos").iterdir()
    assert Image.open(path).size == (20, 40) and not Image.open(path).getexif()
    assert b"Lovelace" not in path.read_bytes()
    assert ",'=cat" in (tmp_path / "2027-03/manifest.csv").read_text()


@pytest.mark.parametrize("delimiter", [",", ";"])
def test_label_sampler_preserves_labeled_manifest_as_dataset(tmp_path, delimiter):
    sampler, manifest = LabelSampler(UPath(tmp_path), 2), tmp_path / "2027-03/manifest.csv"
    submit_image(sampler, 0.7)
    submit_image(sampler, 0.8)
    labeled = manifest.read_text().replace(",,", ",dog,").replace(",", delimiter)
    manifest.write_text(labeled)
    submit_image(sampler, 0.1)
    rows = list(open_source(load_config(manifest), list_target_formats()).read_rows())
    assert manifest.read_text() == labeled
    assert [(row.annotation, Image.open(row.image).size) for row in rows] == [("dog", (20, 40))] * 2


def test_label_sampler_writes_mask_column_for_segmentation(tmp_path):
    submit_image(LabelSampler(UPath(tmp_path), 2), 0.7, task="segment")
    source = open_source(load_config(tmp_path / "2027-03/manifest.csv"), list_target_formats())
    assert source.targets.task_name == "segment"

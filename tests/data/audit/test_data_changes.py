"""The audit of a dataset against the champion's, as PhotoIntake stores it."""

import shutil

import apache_beam as beam
import pytest
from image_datasets import (
    encode_image,
    make_class_files,
    make_config,
    make_mask,
    make_mask_files,
    write_files,
)
from PIL import Image

from pixelrail.components.ingestion.example_gen import store_rows
from pixelrail.components.ingestion.intake_stages import ingest_images
from pixelrail.data.audit.champion_data import THUMBNAILS_FILE
from pixelrail.data.audit.data_changes import is_misspelling
from pixelrail.schema.output_directory import OutputDirectory
from pixelrail.schema.records.dataset import read_image_list
from pixelrail.schema.records.model_card import BackboneCard, ModelCard
from pixelrail.schema.records.preprocessing import PreprocessingSpec

CLASSES = ("cardboard", "glass", "metal", "paper")


class Project:
    def __init__(self, root):
        self.data, self.output = root / "data", OutputDirectory.from_path(root / "out")
        self.run_count = 0

    def ingest(self, **data_settings):
        self.run_count += 1
        config = make_config(self.data, data=data_settings)
        rows, examples, descriptions, self.artifact = (
            self.output.artifacts / "PhotoIntake" / key / str(self.run_count)
            for key in ("rows", "examples", "descriptions", "audit")
        )

        def create_pipeline():
            return beam.Pipeline("FnApiRunner")

        store_rows(config, rows, create_pipeline)
        paths = {
            "examples": examples,
            "descriptions": descriptions,
            "audit_artifact": self.artifact,
        }
        return ingest_images(rows, config, self.output, create_pipeline, **paths)

    def read_images(self):
        return {image.name: image for image in read_image_list(self.artifact / "photos.jsonl")}

    def push(self, files):
        write_files(self.data, files)
        audit = self.ingest()
        ModelCard(
            model_id="champion",
            task=audit.task,
            classes=audit.classes,
            preprocessing=PreprocessingSpec(),
            backbone=BackboneCard(name="", source="", license=None, digest=""),
            data_fingerprint=audit.fingerprint,
            counts=audit.counts,
            settings={},
            libraries={},
            code="",
            artifact="artifacts/Trainer/model/2",
        ).write(self.output.get_version_path(1) / "assets.extra/card.json")
        (self.output.get_version_path(1) / "saved_model.pb").write_bytes(b"")
        return self

    def move(self, source, destination, count):
        (self.data / destination).mkdir(exist_ok=True)
        for file in sorted((self.data / source).iterdir())[:count]:
            file.rename(self.data / destination / f"{source}-{file.name}")


@pytest.fixture
def project(tmp_path):
    return Project(tmp_path).push(make_class_files(CLASSES, per_class=35))


def test_ingest_reports_swapped_directories(project):
    for old, new in (("glass", "swap"), ("metal", "glass"), ("swap", "metal")):
        (project.data / old).rename(project.data / new)
    (change,) = project.ingest().data_changes
    assert change.startswith("70 of 140 known images changed label, such as glass/0.jpg")
    assert "35 went from `glass` to `metal`" in change


def test_ingest_accepts_a_few_corrections_and_keeps_their_splits(project):
    before = {image.id: image.split for image in project.read_images().values()}
    project.move("glass", "metal", 8)
    assert project.ingest().data_changes == ()
    assert {image.id: image.split for image in project.read_images().values()} == before


def test_ingest_reports_many_missing_images(project):
    for file in project.data.glob("*/??.jpg"):
        file.unlink()
    (change,) = project.ingest().data_changes
    assert change.startswith("100 of 140 known images are missing")


def test_ingest_reports_most_of_one_class_missing(project):
    for file in project.data.glob("glass/??.jpg"):
        file.unlink()
    assert project.ingest().data_changes[0].startswith("25 of 35 known images of `glass`")


def test_ingest_reports_a_misspelled_class(project):
    write_files(project.data, make_class_files(["cardbord"], start=9000))
    (change,) = project.ingest().data_changes
    assert "`cardbord`" in change and "`cardboard`" in change
    audit = project.ingest(class_map={"cardbord": "cardboard"})
    assert (audit.data_changes, audit.classes) == ((), CLASSES)


def test_ingest_reports_a_copied_class(project):
    shutil.copytree(project.data / "glass", project.data / "bottles")
    changes = project.ingest().data_changes
    assert "`bottles` (35 images) has 35 copies of the images of `glass`" in changes[-1]


def test_ingest_accepts_a_new_class_and_moves_no_known_image(project):
    before = project.read_images()
    write_files(project.data, make_class_files(["plastic"], start=9000))
    write_files(project.data / "glass", make_class_files(["more"], per_class=13, start=8000))
    assert project.ingest().data_changes == ()
    assert before.items() < project.read_images().items()


def test_ingest_follows_a_merge_through_class_map(project):
    project.move("cardboard", "paper", 35)
    (change,) = project.ingest(classes=CLASSES[1:]).data_changes
    assert '`data.class_map: {"cardboard": "paper"}`' in change
    assert project.ingest(class_map={"Cardboard": "paper"}).data_changes == ()


def test_ingest_matches_classes_in_another_letter_case(project):
    assert project.ingest(classes=[name.upper() for name in CLASSES]).data_changes == ()


@pytest.mark.parametrize(
    ("deleted", "is_renamed"),
    [((), True), (("thumbnails",), True), (("thumbnails", "examples"), False)],
    ids=["current", "without thumbnails", "without thumbnails and pruned"],
)
def test_ingest_keeps_splits_of_reencoded_images(project, deleted, is_renamed):
    before, expected = project.read_images(), {}
    if "thumbnails" in deleted:
        (project.artifact / THUMBNAILS_FILE).unlink()
    if "examples" in deleted:
        shutil.rmtree(project.output.artifacts / "PhotoIntake/examples/1")
    for name, image in before.items():
        new_name = f"{image.label}/{image.id[:8]}.jpg" if is_renamed else name[:-3] + "jpeg"
        Image.open(project.data / name).save(project.data / new_name, quality=60)
        (project.data / name).unlink()
        expected[new_name] = image.split, image.id
    assert project.ingest().data_changes == ()
    after = project.read_images()
    assert {name: (image.split, image.previous_id) for name, image in after.items()} == expected


def test_ingest_reports_replaced_masks(tmp_path):
    project = Project(tmp_path).push(make_mask_files())
    inverted = {f"masks/{n}.png": encode_image(make_mask(n, (255, 0)), "PNG") for n in range(20)}
    write_files(project.data, inverted)
    assert project.ingest().data_changes[0].startswith("20 of 40 known images changed label")


def test_ingest_merges_mask_classes_through_class_map(tmp_path):
    project = Project(tmp_path)
    write_files(project.data, make_mask_files(values=(0, 1, 2)))
    audit = project.ingest(classes=["steel", "crack", "dent"], class_map={"crack": "dent"})
    assert audit.ok and audit.classes == ("steel", "dent")
    assert (audit.mask_encoding.values, audit.mask_encoding.merged_values) == ((0, 2), ((1, 2),))


@pytest.mark.parametrize(
    "name", ["cardbord", "cradboard", "card_board", "cardboards", "cardboard copy", "cardboard (1)"]
)
def test_is_misspelling_accepts_typos(name):
    assert is_misspelling(name, "cardboard")


@pytest.mark.parametrize(
    "names",
    [
        ("cat", "bat"),
        ("class_10", "class_11"),
        ("grade_a", "grade_b"),
        ("ripe", "unripe"),
        ("1-11", "11-1"),
        ("100001", "100002"),
    ],
)
def test_is_misspelling_rejects_distinct_names(names):
    assert not is_misspelling(*names)

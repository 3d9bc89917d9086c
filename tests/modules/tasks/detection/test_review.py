from dataclasses import replace
from types import SimpleNamespace

import numpy as np
import pytest
from review_inputs import make_card, make_record

from pixelrail.data.annotations.boxes import Box
from pixelrail.modules.review.stored_data import ReviewData
from pixelrail.modules.review.task_review import PredictedImage
from pixelrail.modules.tasks.detection import review
from pixelrail.modules.tasks.detection.box_classes import pool_box_features
from pixelrail.modules.tasks.detection.box_labels import decode_label, encode_label
from pixelrail.modules.tasks.detection.review import REVIEW
from pixelrail.schema.output_directory import OutputDirectory
from pixelrail.schema.records.preprocessing import PreprocessingSpec
from pixelrail.serving import Model

CLASSES = ("fish", "shark")
LEFT, RIGHT = (0.1, 0.1, 0.3, 0.3), (0.6, 0.5, 0.8, 0.9)


def inspect_boxes(boxes, *tiles, size=(100, 100), **card_fields):
    """A tile's detections are rows of the corners, the class index and the score."""
    padded = (np.array([*rows, (0, 0, 0, 0, -1, 0)], np.float32) for rows in tiles)
    samples = [(SimpleNamespace(detections=rows), None) for rows in padded]
    image = PredictedImage(make_record(0, encode_label(boxes)), size, samples)
    return next(REVIEW.inspect_images([image], make_card("detect", CLASSES, **card_fields)), None)


@pytest.mark.parametrize(
    ("boxes", "detections", "kind", "suggested"),
    [
        ([], [(*LEFT, 0, 0.9), (*LEFT, 1, 0.4)], "missing_box", "add fish"),
        (
            [Box("fish", *LEFT)],
            [(*LEFT, 1, 0.8), (*LEFT, 0, 0.4)],
            "wrong_class",
            "relabel fish as shark",
        ),
        ([Box("fish", 0.2, 0.1, 0.4, 0.3)], [(*LEFT, 0, 0.9)], "misplaced_box", "move fish"),
        ([Box("fish", *LEFT)], [], "spurious_box", "remove fish"),
    ],
)
def test_inspect_image_names_each_kind_of_error(boxes, detections, kind, suggested):
    issue = inspect_boxes(boxes, detections)
    assert (issue.kind, issue.suggested) == (kind, suggested)


def test_inspect_image_accepts_matches_crowds_and_weak_detections():
    boxes = [Box("fish", *LEFT), Box("shark", 0.5, 0.4, 1, 1, True)]
    detections = [(*LEFT, 0, 0.7), (*LEFT, 1, 0.5), (*RIGHT, 1, 0.9), (0, 0.8, 0.1, 0.9, 0, 0.2)]
    assert inspect_boxes(boxes, detections) is None


def test_inspect_image_merges_tiles_and_drops_boxes_cut_by_their_border():
    spec = PreprocessingSpec(tile=100, overlap=50)
    first = [(0.6, 0.1, 0.8, 0.3, 0, 0.9), (0.9, 0.5, 1, 0.6, 1, 0.9)]
    issue = inspect_boxes([], first, [(*LEFT, 0, 0.8)], size=(100, 150), preprocessing=spec)
    assert [edit.add.box for edit in issue.edits] == [pytest.approx((0.4, 0.1, 0.8 / 1.5, 0.3))]


def test_inspect_image_ranks_corrupted_images_above_a_noisy_detectors_errors():
    generator, scores = np.random.default_rng(0), []
    for index in range(300):
        starts = np.array([(x, y) for x in (0.05, 0.35, 0.65) for y in (0.05, 0.55)])
        corners, labels = np.hstack([starts, starts + 0.2]), generator.integers(0, 2, 6)
        confidences = np.append(generator.beta(6, 2, 5), generator.beta(2, 6))  # the last is false
        rows = np.column_stack([corners + generator.normal(0, 0.01, (6, 4)), labels, confidences])
        labels[0] ^= index < 10
        boxes = [Box(CLASSES[labels[row]], *corners[row]) for row in range(10 <= index < 20, 5)]
        scores.append(issue.score if (issue := inspect_boxes(boxes, rows)) else 0)
    assert (np.argsort(scores)[-30:] < 20).sum() >= 0.7 * 20


def make_mapped_image(index, boxes, detections):
    """The features have the first class's direction in LEFT, and the second's in RIGHT."""
    maps = np.random.default_rng(index).normal(0, 0.3, (10, 10, 8))
    maps[1:3, 1:3, 0] += 1
    maps[5:9, 6:8, 1] += 1
    samples = [(SimpleNamespace(detections=np.array(detections)), None)]
    return PredictedImage(make_record(index, encode_label(boxes)), (100, 100), samples, [maps])


@pytest.mark.parametrize("detected_class", [0, 1], ids=["detector disagrees", "detector agrees"])
@pytest.mark.parametrize(
    ("batch_box_count", "wrong_index"),
    [(8192, 25), (57, 5), (57, 25), (57, 39)],
    ids=["one batch", "first batch", "second batch", "remainder of two images"],
)
def test_inspect_images_relabels_a_box_once_from_its_features(
    detected_class, batch_box_count, wrong_index, monkeypatch
):
    monkeypatch.setattr(review, "BATCH_BOX_COUNT", batch_box_count)
    boxes, rows = [Box("fish", *LEFT), Box("shark", *RIGHT)], [(*LEFT, 0, 0.9), (*RIGHT, 1, 0.9)]
    images = [make_mapped_image(index, boxes, rows) for index in range(40)]
    wrong_boxes, wrong_rows = (
        [Box("shark", *LEFT), boxes[1]],
        [(*LEFT, detected_class, 0.9), rows[1]],
    )
    images[wrong_index] = make_mapped_image(wrong_index, wrong_boxes, wrong_rows)
    (issue,) = REVIEW.inspect_images(images, make_card("detect", CLASSES))
    assert (issue.id, issue.suggested) == (images[wrong_index].record.id, "relabel shark as fish")


def test_pool_box_features_reads_only_the_nearest_tile_of_each_box():
    windows = np.array([[0, 0, 0.5, 1], [0.25, 0, 0.75, 1], [0.5, 0, 1, 1]])
    cells = np.stack(np.meshgrid(range(10), range(10)), -1)  # each cell's column and row
    boxes = [Box("fish", 0.75, 0.2, 0.8, 0.3), Box("fish", 0.1, 0.6, 0.15, 0.7)]
    features = pool_box_features(boxes, windows, [cells, None, cells + 100])
    np.testing.assert_allclose(features, [[105, 102], [2, 6]])


@pytest.mark.slow
def test_inspect_image_finds_boxes_corrupted_after_training(get_trained_run):
    model = Model(out := get_trained_run("detect").out)
    data = ReviewData.from_card(OutputDirectory.from_existing(out), model.card)
    images, classes = data.images[:60], model.card.classes
    corrupted = [image.id for image in images if decode_label(image.label)][:6]
    records, scores = data.read_records(image.id for image in images), {}
    for image in images:
        prediction, boxes = model.predict(records[image.id]["image"]), decode_label(image.label)
        if image.id in corrupted:
            relabeled = boxes[0]._replace(label=classes[classes.index(boxes[0].label) - 1])
            boxes[:1] = [relabeled] * (corrupted.index(image.id) % 2)
        outputs = prediction.task_outputs
        corners = outputs["boxes"] / np.tile(prediction.size[::-1], 2)
        rows = np.column_stack([corners, outputs["class_indices"], outputs["scores"]])
        record = replace(image, label=encode_label(boxes))
        samples = [(SimpleNamespace(detections=rows), None)]
        predicted = [PredictedImage(record, prediction.size, samples)]
        issue = next(REVIEW.inspect_images(predicted, model.card), None)
        scores[image.id] = issue.score if issue else 0
    hit_count = len(set(sorted(scores, key=scores.get)[-6:]).intersection(corrupted))
    assert hit_count >= 4

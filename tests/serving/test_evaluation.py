from concurrent.futures import Future
from types import SimpleNamespace

import pytest
from history_builder import make_jpeg
from image_datasets import draw_scene, encode_image

from pixelrail.data.annotations.boxes import Box, BoxAnnotation
from pixelrail.schema.config.sections import DataConfig
from pixelrail.schema.output_directory import OutputDirectory
from pixelrail.schema.records.dataset import Row
from pixelrail.schema.records.model_card import ModelCard
from pixelrail.schema.records.preprocessing import PreprocessingSpec
from pixelrail.serving.evaluation import ModelEvaluator
from pixelrail.serving.model_version import ModelVersion


def predict_paper(content):
    outputs = {"labels": ["paper"], "scores": [1], "confidence": 1, "unsure": False}
    future = Future()
    future.set_result(SimpleNamespace(version=1, to_outputs=lambda: outputs))
    return future


@pytest.mark.parametrize(
    ("model_map", "data_map", "label", "expected_accuracy"),
    [
        ({}, {}, "PAPER", 1),
        ({}, {}, "cardboard", 0),
        ({"cardboard": "paper"}, {}, "Cardboard", 1),
        ({}, {"paper": "fiber"}, "Fiber", 1),
        ({"cardboard": "paper"}, {"paper": "fiber"}, "cardboard", 1),
    ],
)
def test_model_evaluator_matches_labels_through_class_maps(
    tmp_path, model_map, data_map, label, expected_accuracy
):
    card = ModelCard.model_construct(
        task="classify", classes=("glass", "paper"), artifact="model", class_map=model_map
    )
    evaluator = ModelEvaluator(
        OutputDirectory.from_path(tmp_path),
        ModelVersion(1, tmp_path, card),
        DataConfig(path="images", class_map=data_map),
    )
    evaluation = evaluator.evaluate_rows([Row("a.jpg", make_jpeg(), label)], predict_paper)
    assert evaluation.scores.accuracy == expected_accuracy
    assert bool(evaluation.notes) == (not expected_accuracy)


def test_model_evaluator_scores_boxes_by_name_in_pixels(tmp_path):
    def predict_box(content):
        outputs = {"boxes": [[4, 6, 24, 26]], "scores": [0.9], "class_indices": [1], "count": 1}
        future = Future()
        future.set_result(SimpleNamespace(version=1, to_outputs=lambda: outputs))
        return future

    card = ModelCard.model_construct(
        task="detect", classes=("bolt", "nut"), artifact="model", preprocessing=PreprocessingSpec()
    )
    evaluator = ModelEvaluator(
        OutputDirectory.from_path(tmp_path), ModelVersion(1, tmp_path, card), DataConfig(path="a")
    )
    boxes = Box("Nut", 4, 6, 24, 21, False), Box("washer", 25, 0, 35, 10, False)
    rows = [
        Row("a.jpg", make_jpeg(), BoxAnnotation(boxes).to_json()),
        Row("negative.jpg", make_jpeg("red"), BoxAnnotation(()).to_json()),
    ]
    scores = (evaluation := evaluator.evaluate_rows(rows[:1], predict_box)).scores
    assert scores.by_class == pytest.approx({"nut": 0.6, "washer": 0})  # an IoU of 0.75
    assert "no class washer" in evaluation.notes[0]
    assert scores.low < 0.05 and scores.high > 0.95  # one image shows almost nothing
    scores = evaluator.evaluate_rows(rows, predict_box).scores
    assert (scores.image_count, scores.class_metrics["nut"].precision) == (2, 0.5)


@pytest.mark.parametrize(
    ("name", "group", "source_count"),
    [("{}.jpg", None, 8), ("clip.mp4#t={}", "clip.mp4", 1), ("a_jpg.rf.00000{}.jpg", None, 1)],
)
def test_model_evaluator_counts_related_rows_as_one_source(tmp_path, name, group, source_count):
    card = ModelCard.model_construct(task="classify", classes=("glass", "paper"), artifact="model")
    evaluator = ModelEvaluator(
        OutputDirectory.from_path(tmp_path), ModelVersion(1, tmp_path, card), DataConfig(path="a")
    )
    rows = [Row(name.format(i), make_jpeg(f"#{i}{i}0000"), "paper", group=group) for i in range(8)]
    scores = evaluator.evaluate_rows(rows, predict_paper).scores
    # Wilson's lower bound without an error is n / (n + z^2).
    assert scores.low == pytest.approx(source_count / (source_count + 1.96**2), abs=1e-3)


def test_model_evaluator_counts_near_duplicates_as_one_source(tmp_path):
    card = ModelCard.model_construct(task="classify", classes=("glass", "paper"), artifact="model")
    evaluator = ModelEvaluator(
        OutputDirectory.from_path(tmp_path), ModelVersion(1, tmp_path, card), DataConfig(path="a")
    )
    rows = [
        Row(f"{seed}-{quality}.jpg", encode_image(draw_scene(seed), quality=quality), "paper")
        for seed in range(3)
        for quality in (60, 75, 90)
    ]
    scores = evaluator.evaluate_rows(rows, predict_paper).scores
    assert (scores.image_count, scores.source_count) == (9, 3)

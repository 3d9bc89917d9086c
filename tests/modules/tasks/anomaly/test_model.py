"""The calibration on known distances, and a trained model on the demo's parts."""

import csv
import json

import numpy as np
import pytest
from image_datasets import make_config
from PIL import Image

from pixelrail.modules.tasks.anomaly.model import AnomalyModel
from pixelrail.modules.tasks.anomaly.targets import CLASSES
from pixelrail.modules.tasks.model import CalibrationContext
from pixelrail.modules.training.sample_store import Sample, SampleOrigin, SampleStore
from pixelrail.schema.records.operating_points import OperatingTarget
from pixelrail.schema.records.preprocessing import PreprocessingSpec
from pixelrail.serving import Model


def fit_threshold(good, defective, /, **targets):
    """Distances are relative to the limit. Return the threshold as such a distance."""
    pairs = [
        (np.full((2, 2), d), np.array(i)) for i, ds in enumerate((good, defective)) for d in ds
    ]
    context = CalibrationContext(targets, [], list(map(str, range(len(pairs)))))
    calibration = AnomalyModel(CLASSES, PreprocessingSpec()).fit_calibration(iter(pairs), context)
    threshold = calibration.thresholds["anomalous"]
    return (threshold / (1 - threshold)) ** 0.5


@pytest.mark.parametrize(
    ("defective", "expected"), [([], 1), ([9], 1), ([0.8, *[9] * 5], 1), ([4, *[9] * 5], 2)]
)
def test_fit_calibration_centers_threshold_only_in_clear_gap(defective, expected):
    assert fit_threshold([0.5, 0.6], defective) == pytest.approx(expected)


def test_fit_calibration_moves_threshold_to_target_of_either_class():
    distances, target = np.linspace(0.7, 3, 200), OperatingTarget(min_recall=0.95)
    assert 0.6 < fit_threshold([0.5], distances, anomalous=target) < np.quantile(distances, 0.05)
    assert np.quantile(distances, 0.95) < fit_threshold(distances, [], good=target) < 3.5


@pytest.mark.slow
def test_model_locates_rust_in_both_runtimes(get_trained_run):
    run = get_trained_run("anomaly")
    assert run.result["metrics"]["auroc"] > 0.8 and run.result["metrics"]["pixel_auroc"] > 0.9
    assert "onnx-int8" not in Model(run.out).card.variants
    paths = sorted(run.data.glob("test/rust/*.jpg"))
    expected, actual = (
        Model(run.out, variant=v).predict(paths) for v in ("float32", "onnx-float32")
    )
    assert [each.score for each in actual] == pytest.approx([e.score for e in expected], abs=0.05)
    for path, prediction in zip(paths, actual, strict=True):
        mask = Image.open(run.data / f"ground_truth/rust/{path.stem}_mask.png")
        is_rust = np.asarray(mask.resize(prediction.heatmap.shape, Image.Resampling.BOX)) > 64
        assert prediction.heatmap[is_rust].mean() > prediction.heatmap[~is_rust].mean()


@pytest.mark.slow
def test_predict_applies_threshold_and_writes_overlays(get_trained_run, cli, tmp_path):
    run = get_trained_run("anomaly")
    options = ["--threshold", "0.001", "--overlays", tmp_path / "maps", "--csv", tmp_path / "a.csv"]
    lines = cli("predict", run.out, run.data / "test/good", "--json", *options).stdout.splitlines()
    decisions = {(each["threshold"], each["anomalous"]) for each in map(json.loads, lines)}
    assert decisions == {(0.001, True)}
    rows = list(csv.DictReader((tmp_path / "a.csv").read_text("utf-8-sig").splitlines()))
    assert len(rows) == len(lines) == len(list(tmp_path.glob("maps/*.overlay.png")))


def test_fit_head_scales_distances_to_false_positive_rate_of_good_eval_images():
    generator = np.random.default_rng(0)

    def make_store(targets):
        features = (generator.normal(9 * target, 1, (4, 4, 8)) for target in targets)
        samples = map(Sample, zip(map(np.float16, features)), map(np.array, targets))
        return SampleStore(((SampleOrigin(str(i), (4, 4), 0), s) for i, s in enumerate(samples)), 2)

    stores = {"train": make_store([0] * 30), "eval": make_store([0] * 39 + [1] * 20)}
    model = AnomalyModel(CLASSES, PreprocessingSpec())
    head = model.fit_head(stores, make_config("data", train={"false_positive_rate": 0.24}))
    inputs, targets = next(stores["eval"].iterate_batches(59))
    scores = model.compute_probabilities(head(inputs), None)[0].numpy()[:, 1]
    assert [(scores[targets == target] > 0.5).sum() for target in (0, 1)] == [9, 20]

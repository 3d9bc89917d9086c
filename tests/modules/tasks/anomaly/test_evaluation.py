"""The metrics and the gate, on known scores."""

import io
from types import SimpleNamespace

import numpy as np
import pytest
from image_datasets import make_config, make_image
from PIL import Image

from pixelrail.modules.evaluation.baseline import Baseline
from pixelrail.modules.evaluation.comparison import PairedAccumulator, PairedResult
from pixelrail.modules.evaluation.gate import evaluate_gate
from pixelrail.modules.tasks.anomaly.results import AnomalyResult, count_pixels
from pixelrail.modules.tasks.anomaly.targets import CLASSES
from pixelrail.modules.tasks.registry import get_task
from pixelrail.schema.records.dataset import ImageRecord
from pixelrail.schema.records.preprocessing import PreprocessingSpec

EVALUATION = get_task("anomaly").evaluation
NAMES = {name: name for name in CLASSES}


def make_results(threshold=0.5, **scores):
    """A synthetic defect has the id of the good image with its index."""
    return [
        AnomalyResult.from_score(f"{label == 'anomalous'} {i}", label, score, score >= threshold)
        for label, values in scores.items()
        for i, score in enumerate(values)
    ]


def run_gate(results, champion=None):
    accumulator = PairedAccumulator(EVALUATION)
    for index, result in enumerate(results):
        pair = champion and PairedResult.from_results(result, champion[index], NAMES)
        accumulator.add(pair or PairedResult(result))
    overall, baseline = accumulator.compute_comparison(), champion and Baseline(NAMES)
    return evaluate_gate(make_config("data"), EVALUATION, CLASSES, baseline, overall, {})


def compute_metrics(results):
    return EVALUATION.get_metrics(run_gate(results).overall.candidate)


def draw_results(separation, threshold=0.6):
    noise = np.random.default_rng(0).normal(0.4, 0.1, (2, 60))
    return make_results(threshold, good=noise[0], synthetic=noise[1] + separation)


def test_get_metrics_keeps_real_and_synthetic_defects_apart():
    results = make_results(good=[0.1, 0.2, 0.3, 0.6], anomalous=[0.4, 0.9], synthetic=[0.15] * 4)
    assert compute_metrics(results) == {
        "auroc": 7 / 8,
        "synthetic_auroc": 1 / 4,
        "false_positive_rate": 1 / 4,
        "recall": {"anomalous": 1 / 2, "good": 3 / 4, "synthetic": 0},
    }


def test_get_metrics_has_no_auroc_without_real_defects():
    assert "auroc" not in compute_metrics(draw_results(0.4))
    assert set(compute_metrics(make_results(good=[0.1, 0.7]))) == {"false_positive_rate", "recall"}


def test_get_metrics_gives_pixel_auroc_of_masks():
    mask, heatmap = np.zeros((256, 256), bool), np.full((16, 16), 0.1)
    mask[:64, :64], heatmap[:4, :4] = True, 0.9
    for grid, expected in ((heatmap, 1), (np.full((16, 16), 0.3), 0.5)):
        result = AnomalyResult.from_score("a", "anomalous", 0.9, True, count_pixels(grid, mask))
        assert compute_metrics([result])["pixel_auroc"] == pytest.approx(expected, abs=0.002)


@pytest.mark.parametrize(
    ("separation", "threshold", "expected"),
    [(0.4, 0.6, "pushed"), (0, 0.6, "refused"), (0.4, 2, "refused"), (0.4, 0, "refused")],
)
def test_gate_refuses_model_that_detects_nothing(separation, threshold, expected):
    assert run_gate(draw_results(separation, threshold)).state == expected


def test_gate_pushes_good_model_with_one_real_defect():
    assert run_gate(draw_results(0.4) + make_results(anomalous=[0.55])).state == "pushed"


def test_gate_compares_with_champion_on_synthetic_defects():
    strong, weak = draw_results(0.4), draw_results(0.15)
    assert run_gate(weak).state == run_gate(strong, champion=weak).state == "pushed"
    assert run_gate(weak, champion=strong).state == "refused"
    assert run_gate(draw_results(0.4, threshold=0.9), champion=strong).state == "refused"


@pytest.mark.parametrize(
    ("threshold", "expected"), [(0.42, "held"), (0.58, "pushed"), (0.63, "pushed"), (0.78, "held")]
)
def test_gate_holds_equal_ranking_with_worse_threshold(threshold, expected):
    assert run_gate(draw_results(0.4, threshold), champion=draw_results(0.4)).state == expected


def test_needs_synthetic_records_counts_independent_defects():
    def make_defects(source_id):
        fields = {"name": "a", "label": "anomalous", "split": "test", "source_id": source_id}
        return [ImageRecord(id=str(index), **fields) for index in range(10)]

    assert not EVALUATION.needs_synthetic_records(make_defects(None))
    assert EVALUATION.needs_synthetic_records(make_defects("one part"))


@pytest.mark.parametrize("seed", range(8))
def test_synthesize_record_changes_small_region_reproducibly(seed):
    card = SimpleNamespace(preprocessing=PreprocessingSpec())
    record = {"id": bytes([seed]), "image": make_image(seed), "label": b"good"}
    synthetic = EVALUATION.synthesize_record(record, card)
    assert synthetic == EVALUATION.synthesize_record(record, card)
    before, after = (np.array(Image.open(io.BytesIO(r["image"])), int) for r in (record, synthetic))
    assert 0 < (np.abs(after - before).max(2) > 4).mean() < 0.1
    assert EVALUATION.synthesize_record(record | {"label": b"anomalous"}, card) is None


@pytest.mark.parametrize(
    ("flagged_count", "expected"), [(0, "pushed"), (4, "pushed"), (20, "held")]
)
def test_evaluate_gate_holds_model_that_exceeds_false_positive_rate(flagged_count, expected):
    good = [0.6] * flagged_count + [0.1] * (50 - flagged_count)
    assert run_gate(make_results(good=good, anomalous=[0.9] * 20)).state == expected

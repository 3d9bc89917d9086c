import numpy as np
import pytest
import tensorflow as tf

from pixelrail.modules.inference.tensorflow_backend import unbatch_outputs
from pixelrail.modules.tasks.model import Calibration, CalibrationContext
from pixelrail.modules.tasks.multilabel import TASK
from pixelrail.modules.tasks.multilabel.model import MultilabelModel
from pixelrail.modules.training.hyperparameters import resolve_hyperparameters
from pixelrail.modules.training.sample_store import Sample, SampleOrigin, SampleStore
from pixelrail.schema.config.sections import TrainConfig
from pixelrail.schema.records.operating_points import OperatingTarget
from pixelrail.schema.records.preprocessing import PreprocessingSpec

MODEL = MultilabelModel(("a", "b", "c"), PreprocessingSpec(resize=32))
GENERATOR = np.random.default_rng(0)
TARGETS = (GENERATOR.random((600, 3)) < 0.4).astype(np.int8)
LOGITS = np.float32(GENERATOR.normal(size=(600, 3)) + 3 * TARGETS - [1.5, 4, 1.5])


def fit_calibration(targets):
    context = CalibrationContext(targets, (), list(map(str, range(len(LOGITS)))))
    return MODEL.fit_calibration(zip(LOGITS, TARGETS, strict=True), context)


def predict_logits(logits, calibration):
    outputs = MODEL.compute_outputs(lambda x: (x, x), tf.constant(logits), None, calibration)
    rows = unbatch_outputs({key: value.numpy() for key, value in outputs.items()})
    return [row | TASK.predictions.decode_outputs(row) for row in rows]


def predict_presence(calibration):
    rows = predict_logits(LOGITS, calibration)
    return np.array([[n in row["labels"][: row["count"]] for n in MODEL.classes] for row in rows])


def test_create_objective_gives_binary_cross_entropy():
    samples = [(SampleOrigin("", (1, 1), 0), Sample((), target)) for target in TARGETS[:8]]
    config = TrainConfig(label_smoothing=0, balance=0, metrics=["micro_f1"])
    settings = resolve_hyperparameters(config, MODEL.defaults, 8, 1, {})
    objective = MODEL.create_objective(settings, SampleStore(samples, 3, MODEL.count_classes))
    expected = tf.nn.sigmoid_cross_entropy_with_logits(np.float32(TARGETS), LOGITS).numpy().mean(1)
    assert objective.loss(TARGETS, LOGITS).numpy() == pytest.approx(expected, abs=1e-5)
    samples = [(np.float32([1, 1, -1]), np.int8([1, 0, 1]))]
    assert objective.score_eval(iter(samples)) == {"micro_f1": 0.5}


def test_fit_calibration_fits_a_threshold_per_label():
    # At a probability of 0.5, `b` would be correct for under 70% of the images.
    assert ((predict_presence(fit_calibration({})) == TARGETS).mean(0) > 0.9).all()


def test_fit_calibration_meets_recall_target():
    default = fit_calibration({})
    calibration = fit_calibration({"a": OperatingTarget(min_recall=0.97)})
    recalls = [
        predict_presence(each)[TARGETS[:, 0] > 0, 0].mean() for each in (default, calibration)
    ]
    assert recalls[0] < 0.97 < recalls[1]
    assert calibration.thresholds["b"] == default.thresholds["b"]


def test_compute_outputs_applies_each_threshold():
    calibration = Calibration(thresholds={"a": 0.9, "b": 0.2, "c": 0.5})
    first, empty = predict_logits([[1.0, -1.0, 3.0], [-5.0, -5.0, -5.0]], calibration)
    predictions, classes = TASK.predictions, MODEL.classes
    assert predictions.get_present_labels(first, classes) == {"c": 0.952574, "b": 0.268941}
    assert predictions.create_response(empty, classes, 1).labels == ()
    assert predictions.get_table_cells(first, classes)["labels"] == '["c", "b"]'
    overridden = first | predictions.apply_threshold(first, classes, 0.6)
    assert predictions.format_summary(overridden, classes) == "c 95.3%, a 73.1%"

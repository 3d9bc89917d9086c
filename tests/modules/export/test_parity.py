"""Inject faults into real exports of a trained model, and expect the parity check to name them."""

import functools
import json
import shutil
import subprocess
import sys
from dataclasses import dataclass

import numpy as np
import pytest
import tensorflow as tf
from upath import UPath

from pixelrail.components.validation.schemas import build_image_schema
from pixelrail.data.images.probe_images import generate_probe_images
from pixelrail.data.storage.records import read_split
from pixelrail.modules.export import saved_model
from pixelrail.modules.export.parity import (
    build_probes,
    check_parity,
    load_parity_cases,
    run_saved_model,
)
from pixelrail.modules.export.reference_outputs import (
    ReferenceOutputCollector,
    check_cached_features,
)
from pixelrail.modules.inference import cached_predictor
from pixelrail.modules.inference.cached_predictor import CachedPredictor
from pixelrail.modules.inference.shared_backends import load_backend, predict_files
from pixelrail.modules.inference.tensorflow_backend import TensorFlowBackend
from pixelrail.modules.networks import models
from pixelrail.modules.networks.feature_extractor import FeatureExtractor
from pixelrail.modules.preprocessing import graph as preprocessing
from pixelrail.modules.preprocessing import headers
from pixelrail.modules.preprocessing.transform_graph import Transformer, write_graph
from pixelrail.modules.tasks.model import Calibration
from pixelrail.modules.training.job import TrainingJob
from pixelrail.modules.training.session import TrainingResult, TrainingSession
from pixelrail.schema.config.loader import load_config
from pixelrail.schema.errors import ModelRejectedError
from pixelrail.schema.feature_keys import ID, IMAGE
from pixelrail.schema.records.features import FEATURE_SETTINGS_FILE, FeatureSettings
from pixelrail.schema.records.model_card import ModelCard


@dataclass
class ExportHarness:
    output_directory: UPath
    session: TrainingSession
    result: TrainingResult

    def get_artifact(self, name):
        return min((self.output_directory / "artifacts" / name).iterdir())

    def export_model(self, path, graph=None):
        graph = graph or self.get_artifact("Transform/transform_graph")
        saved_model.export_saved_model(
            self.result.network,
            self.session.task,
            Calibration(),
            str(graph),
            str(path),
            is_frozen=True,
        )
        shutil.copy(
            self.output_directory / "serving/1/assets.extra/card.json", path / "assets.extra"
        )
        return TensorFlowBackend(UPath(path))

    def collect_references(self):
        examples = self.get_artifact("Transform/transformed_examples")
        return ReferenceOutputCollector(self.session, self.result).collect_predictions(
            examples, Calibration()
        )

    def check_export(self, model, references):
        records = map(self.get_artifact, ("PhotoIntake/examples", "Transform/transformed_examples"))
        return check_parity(model, load_parity_cases(*records, references), references.precision)


@pytest.fixture(scope="module")
def harness(classification_run, tmp_path_factory):
    harness = ExportHarness(UPath(classification_run.out), None, None)
    overrides = [*classification_run.settings[1::2], "train.epochs=15", "model.precision=float32"]
    features = UPath(tmp_path_factory.mktemp("features"))
    shutil.copytree(
        str(harness.get_artifact("FeatureExtraction/features")), str(features), dirs_exist_ok=True
    )
    FeatureSettings(backbone_size=128, precision="float32").write(features / FEATURE_SETTINGS_FILE)
    job = TrainingJob(
        features=str(features),
        config=load_config(classification_run.data, overrides),
        out=str(tmp_path_factory.mktemp("out")),
        examples=str(harness.get_artifact("Transform/transformed_examples")),
        audit=str(harness.get_artifact("Transform/audit")),
    )
    harness.session = TrainingSession(job, tf.distribute.get_strategy())
    harness.result = harness.session.fit({})
    return harness


@pytest.fixture(scope="module")
def valid_export(harness, tmp_path_factory):
    return harness.export_model(tmp_path_factory.mktemp("valid") / "model")


def test_check_parity_accepts_valid_export(harness, valid_export):
    parity = harness.check_export(valid_export, harness.collect_references())
    assert (parity.image_count, parity.max_pixel_diff) == (20, 0)
    assert set(parity.max_prediction_diff) == {"serving_default", "from_pixels", "from_features"}


def test_check_parity_detects_bgr_swap(harness, tmp_path, monkeypatch):
    parse = saved_model._parse_batch
    monkeypatch.setattr(
        saved_model, "_parse_batch", lambda *arguments: tf.reverse(parse(*arguments), [-1])
    )
    with pytest.raises(ModelRejectedError, match="pixels differ"):
        harness.check_export(harness.export_model(tmp_path / "model"), harness.collect_references())


def test_check_parity_detects_double_scaling(harness, tmp_path, monkeypatch):
    references = harness.collect_references()
    monkeypatch.setattr(
        models,
        "normalize_pixels",
        lambda pixels: preprocessing.normalize_pixels(tf.cast(pixels, tf.float32) / 255),
    )
    with pytest.raises(ModelRejectedError, match="`serving_default` differs"):
        harness.check_export(harness.export_model(tmp_path / "model"), references)


def test_check_parity_detects_feature_signature_mismatch(harness, valid_export, monkeypatch):
    predict_features = valid_export.predict_features
    monkeypatch.setattr(
        valid_export, "predict_features", lambda features: predict_features(features * 0)
    )
    with pytest.raises(ModelRejectedError, match="`from_features` differs"):
        harness.check_export(valid_export, harness.collect_references())


@pytest.fixture(scope="module")
def export_directories(harness, tmp_path_factory):
    """A retrained head, and the same with another normalization but the same card."""
    root = tmp_path_factory.mktemp("exports")
    harness.export_model(root / "model")
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(
            models, "normalize_pixels", lambda pixels: -preprocessing.normalize_pixels(pixels)
        )
        harness.export_model(root / "other")
    return UPath(root / "model"), UPath(root / "other")


@pytest.mark.parametrize("variant", ["float32", "onnx-float32"])
def test_predict_rows_reuses_features_of_same_backbone(
    harness, export_directories, variant, tmp_path, monkeypatch
):
    rows = list(read_split(harness.get_artifact("PhotoIntake/examples"), "test"))
    cache, decoded_files, (model, other_model) = UPath(tmp_path), [], export_directories
    champion = CachedPredictor(harness.output_directory / "serving/1", variant, cache)
    champion.predict_rows(rows[:-1])
    champion.commit()
    expected = list(predict_files(load_backend(model, variant), [row[IMAGE] for row in rows]))

    def record_files(backend, files):
        decoded_files.extend(files := list(files))
        return predict_files(backend, files)

    monkeypatch.setattr(cached_predictor, "predict_files", record_files)
    predictions = CachedPredictor(model, variant, cache).predict_rows(rows)
    assert [row for row in rows if row[IMAGE] in decoded_files] == rows[-1:]
    for row, outputs in zip(rows, expected, strict=True):
        assert predictions[row[ID]]["labels"][0] == outputs["labels"][0].decode()
        assert predictions[row[ID]]["confidence"] == pytest.approx(outputs["confidence"], abs=1e-4)

    decoded_files.clear()
    CachedPredictor(other_model, variant, cache).predict_rows(rows)
    assert all(row[IMAGE] in decoded_files for row in rows)


def test_build_probes_detects_ignored_orientation(harness, tmp_path, monkeypatch):
    spec = harness.session.task.preprocessing
    transformer = Transformer(
        str(harness.get_artifact("Transform/transform_graph")), "classify", spec
    )
    monkeypatch.setattr(headers, "_parse_orientation", lambda *_: tf.constant(1))
    faulty_fn = functools.partial(preprocessing.preprocessing_fn, custom_config=spec.model_dump())
    write_graph(faulty_fn, build_image_schema(), str(tmp_path / "graph"))
    model = harness.export_model(tmp_path / "model", tmp_path / "graph")
    outputs = run_saved_model(model, generate_probe_images())
    with pytest.raises(ModelRejectedError, match="failed for probe image"):
        build_probes(model.card, outputs, transformer.preprocess_image)


def test_check_parity_detects_stale_features(harness, valid_export, monkeypatch):
    get_cached = FeatureExtractor.get_stored_features
    monkeypatch.setattr(
        FeatureExtractor, "get_stored_features", lambda *key: [-level for level in get_cached(*key)]
    )
    with pytest.raises(ModelRejectedError, match="differs from the trained model"):
        harness.check_export(valid_export, harness.collect_references())


def test_collect_predictions_ignores_quantization_error(harness, valid_export, monkeypatch):
    get_cached, generator = FeatureExtractor.get_stored_features, np.random.default_rng(0)
    monkeypatch.setattr(harness.session.feature_extractor, "precision", "int8")
    monkeypatch.setattr(
        FeatureExtractor,
        "get_stored_features",
        lambda *key: [
            level * generator.normal(1, 0.4, level.shape).astype(level.dtype)
            for level in get_cached(*key)
        ],
    )
    references = harness.collect_references()
    assert references.precision == "float32"
    assert max(harness.check_export(valid_export, references).max_prediction_diff.values()) < 1e-4

    monkeypatch.setattr(
        FeatureExtractor, "get_stored_features", lambda *key: [-level for level in get_cached(*key)]
    )
    with pytest.raises(ModelRejectedError, match="cached int8 features do not match"):
        harness.collect_references()


def test_check_cached_features_detects_features_of_similar_images():
    generator = np.random.default_rng(0)
    features = generator.normal(5, 1, (20, 64))
    check_cached_features(features, features + generator.normal(0, 1.4, features.shape))
    with pytest.raises(ModelRejectedError):
        check_cached_features(features, np.roll(features, 1, 0))


def test_saved_model_predicts_without_pixelrail(classification_run):
    script = """
import json, sys
sys.modules["pixelrail"] = sys.modules["tensorflow_transform"] = None
import tensorflow as tf
model = tf.saved_model.load(sys.argv[1])
outputs = model.signatures["serving_default"](image=tf.constant([open(sys.argv[2], "rb").read()]))
print(json.dumps([[label.decode() for label in outputs["labels"][0].numpy()],
                  outputs["scores"][0].numpy().tolist()]))
"""
    version = classification_run.out / "serving/1"
    image = min((classification_run.data / "rust").iterdir())
    process = subprocess.run(
        [sys.executable, "-c", script, version, image], capture_output=True, check=True
    )
    labels, scores = json.loads(process.stdout)
    assert labels[0] == "rust"
    assert sorted(labels) == list(ModelCard.from_saved_model(UPath(version)).classes)
    assert scores == sorted(scores, reverse=True)
    assert np.isclose(sum(scores), 1)


def test_predict_samples_runs_each_sample_once(harness):
    collector = ReferenceOutputCollector(harness.session, harness.result)
    store, infer, batch_sizes = harness.session.dataset.features["train"], collector._infer, []
    expected = [infer(tuple(x[None] for x in store[index].inputs))[0][0] for index in range(6)]
    collector._infer = lambda inputs: batch_sizes.append(len(inputs[0])) or infer(inputs)
    list(collector.predict_samples(store, [1, 4]))
    actual = [logits for logits, _, _ in collector.predict_samples(store, range(6))]
    assert batch_sizes == [2, 4]
    np.testing.assert_allclose(actual, expected, atol=1e-4)

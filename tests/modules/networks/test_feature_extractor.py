import io

import numpy as np
import pytest
import tensorflow as tf
from PIL import Image
from upath import UPath

from pixelrail.data.images.probe_images import generate_probe_images
from pixelrail.modules.backbones.weights import find_weights
from pixelrail.modules.networks.feature_extractor import FeatureExtractor, compute_cache_scope
from pixelrail.modules.preprocessing.graph import normalize_pixels
from pixelrail.modules.tasks.classification.model import ClassificationModel
from pixelrail.modules.tasks.segmentation.model import SegmentationModel
from pixelrail.schema.records.preprocessing import PreprocessingSpec


def test_extract_features_caches_by_pixels(tmp_path):
    task = ClassificationModel(("a", "b"), PreprocessingSpec(resize=32))
    arguments = task, find_weights("resnet18"), "float32", UPath(tmp_path)
    image = np.random.default_rng(0).integers(0, 255, (32, 32, 3), np.uint8)
    changed = image.copy()
    changed[0, 0, 0] += 1
    first = FeatureExtractor(*arguments)
    with first.store:
        ((original,),) = first.extract_features([image])
    second, computed = FeatureExtractor(*arguments), []
    compute = second.compute_features
    second.compute_features = lambda images: computed.extend(images) or compute(images)
    (cached,), (recomputed,) = second.extract_features([image, changed])
    assert np.array_equal(cached, original) and np.array_equal(computed, [changed])
    assert 0 < np.abs(recomputed - original).max() < 0.5
    assert "backbone" not in vars(second)  # the converted graph is cached too


def test_compute_cache_scope_depends_on_weights_precision_and_task():
    card = find_weights("resnet18").card
    task = ClassificationModel(("a", "b"), PreprocessingSpec())
    scopes = {
        compute_cache_scope(card, task, "float32"),
        compute_cache_scope(card, task, "bfloat16"),
        compute_cache_scope(card.model_copy(update={"digest": "other"}), task, "float32"),
        compute_cache_scope(card, SegmentationModel(("a", "b"), PreprocessingSpec()), "float32"),
    }
    assert len(scopes) == 4
    other_classes = ClassificationModel(("x", "y", "z"), PreprocessingSpec())
    assert compute_cache_scope(card, other_classes, "float32") in scopes


@pytest.mark.parametrize(
    ("name", "precision", "min_cosine"),
    [
        ("mobilenetv4-small", "float32", 0.99999),
        ("resnet18", "bfloat16", 0.99),
        ("dinov2-small", "int8", 0.95),
    ],
)
def test_extract_features_matches_tensorflow_at_reduced_size(tmp_path, name, precision, min_cosine):
    task = ClassificationModel(("a", "b"), PreprocessingSpec(resize=96), selected_size=56)
    image = Image.open(io.BytesIO(generate_probe_images()[0][1])).resize((96, 96))
    extractor = FeatureExtractor(task, find_weights(name), precision, UPath(tmp_path))
    ((actual,),) = extractor.extract_features([np.asarray(image)])
    reduced = tf.image.resize(
        normalize_pixels(tf.constant(np.asarray(image)[None])), [56, 56], antialias=True
    )
    (expected,) = extractor.backbone.extract_pooled(reduced).numpy()
    assert actual @ expected / np.linalg.norm(actual) / np.linalg.norm(expected) > min_cosine

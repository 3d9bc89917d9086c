import shutil

import numpy as np
import pytest
import tensorflow as tf
from upath import UPath

from pixelrail.modules.caching.file_cache import FileCache
from pixelrail.modules.tasks.detection.model import DetectionModel
from pixelrail.modules.training.hyperparameters import resolve_hyperparameters
from pixelrail.modules.training.job import TrainingJob
from pixelrail.modules.training.sample_store import SampleOrigin
from pixelrail.modules.training.session import TrainingSession
from pixelrail.modules.training.warm_start import HeadCache, WarmStart
from pixelrail.schema.config.loader import load_config
from pixelrail.schema.config.sections import TrainConfig
from pixelrail.schema.records.dataset import (
    AUDIT_FILE,
    IMAGES_FILE,
    Audit,
    ImageRecord,
    read_image_list,
    write_image_list,
)

FIRST_KEY, SECOND_KEY = "a" * 32, "b" * 32


def create_image(index, label="cat", split="train"):
    return ImageRecord(id=str(index), name=f"{index}.jpg", label=label, split=split)


IMAGES = [create_image(index) for index in range(10)]


@pytest.fixture
def cache(tmp_path):
    cache = FileCache(UPath(tmp_path), "scope")
    weights = [np.full(2, index, np.float32) for index in range(12)]
    HeadCache(cache, [*IMAGES, create_image(99, split="test")]).save_head(FIRST_KEY, weights)
    return cache


def test_find_warm_start_returns_weights_in_order_after_additions(cache):
    images = [*IMAGES, create_image(10), create_image(11, split="eval")]
    start = HeadCache(cache, images).find_warm_start(SECOND_KEY)
    assert (start.key, start.added_ids) == (FIRST_KEY, {"10", "11"})
    assert [weight[0] for weight in start.weights] == list(range(12))


@pytest.mark.parametrize(
    "images",
    [
        IMAGES[1:],
        [create_image(0, label="dog"), *IMAGES[1:]],
        [create_image(0, split="test"), *IMAGES[1:]],
        [*IMAGES, *map(create_image, range(10, 13))],
    ],
    ids=["removed", "relabeled", "moved_to_test", "30_percent_added"],
)
def test_find_warm_start_rejects_other_changes(cache, images):
    assert HeadCache(cache, images).find_warm_start(SECOND_KEY) is None


def test_find_warm_start_skips_the_cached_training(cache):
    assert HeadCache(cache, IMAGES).find_warm_start(FIRST_KEY) is None


def test_plan_training_visits_added_samples_as_often_as_from_scratch():
    settings = resolve_hyperparameters(TrainConfig(epochs=16), DetectionModel.defaults, 99, 0, {})
    origins = [SampleOrigin(name, (1, 1), 0) for name in ("old", "new")]
    planned, indices = WarmStart("", [], frozenset(["new"])).plan_training(settings, origins)
    assert (np.bincount(indices) * planned.epochs).tolist() == [2, 16]


@pytest.mark.slow
def test_fit_continues_from_cached_head(get_trained_run, tmp_path, monkeypatch):
    run = get_trained_run("detect")
    defaults = DetectionModel.defaults.model_copy(update={"max_epochs": 4})
    monkeypatch.setattr(DetectionModel, "defaults", defaults)
    shutil.copytree(run.out / "cache", tmp_path / "cache")
    (examples,), (features,), (source,) = (
        (run.out / "artifacts").glob(f"{name}/*")
        for name in (
            "Transform/transformed_examples",
            "FeatureExtraction/features",
            "Transform/audit",
        )
    )
    images = list(read_image_list(UPath(source) / IMAGES_FILE))

    def fit_head(image_count):
        artifact = UPath(tmp_path / str(image_count))
        write_image_list(artifact / IMAGES_FILE, images[:image_count])
        audit = Audit.read(UPath(source) / AUDIT_FILE)
        audit.model_copy(update={"fingerprint": str(image_count)}).write(artifact / AUDIT_FILE)
        paths = {"out": tmp_path, "examples": examples, "features": features, "audit": artifact}
        config = load_config(run.data, ["preprocess.resize=112"])
        job = TrainingJob(config=config, **{key: str(path) for key, path in paths.items()})
        return TrainingSession(job, tf.distribute.get_strategy()).fit({}).history

    cold, warm = fit_head(len(images) - 5), fit_head(len(images))
    assert (len(cold), len(warm)) == (4, 1)
    assert warm[0].train["loss"] < cold[1].train["loss"]

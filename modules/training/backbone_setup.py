"""Choose a backbone's input size and the precision of its features."""

import copy
import functools
from itertools import batched

import numpy as np
import tensorflow as tf
from upath import UPath

from pixelrail.data.storage.records import read_index
from pixelrail.modules.backbones.registry import find_backbone_class
from pixelrail.modules.backbones.weights import PretrainedWeights
from pixelrail.modules.networks.feature_extractor import FeatureExtractor
from pixelrail.modules.preprocessing.examples import parse_tensor
from pixelrail.modules.tasks.model import TaskModel
from pixelrail.modules.training.dataset import TRAINING_SPLITS
from pixelrail.modules.training.distribution import choose_precision
from pixelrail.runtime import progress
from pixelrail.runtime.hardware import has_fast_int8
from pixelrail.schema.config.sections import Config
from pixelrail.schema.feature_keys import ID, PIXELS
from pixelrail.schema.records.dataset import IMAGES_FILE, load_image_list
from pixelrail.schema.records.features import FeaturePrecision, FeatureSettings


def choose_feature_settings(
    config: Config,
    task: TaskModel,
    weights: PretrainedWeights,
    examples: UPath,
    audit: UPath,
    cache_directory: UPath,
) -> FeatureSettings:
    """`examples` and `audit` are Transform's artifacts."""
    precision, size = choose_feature_precision(config, weights, task), task.preprocessing.input_size

    @functools.cache
    def read_pixels(ids: tuple[str, ...]) -> list[np.ndarray]:
        keys = dict.fromkeys(image_id.encode() for image_id in ids)
        records = (record for split in TRAINING_SPLITS for record in read_index(examples, split))
        rows = (record.load_fields() for record in records if record.fields[ID] in keys)
        pixels = {row[ID]: parse_tensor(row[PIXELS], np.uint8) for row in rows}
        return [pixels[key] for key in keys]

    def extract_features(ids: tuple[str, ...], size: int) -> np.ndarray:
        sized_task, features = copy.replace(task, selected_size=size), []
        extractor = FeatureExtractor(sized_task, weights, precision, cache_directory)
        with extractor.store, progress.show_bar(f"Trying an input size of {size}", len(ids)) as bar:
            for batch in batched(read_pixels(ids), extractor.images_per_call):
                features += [levels[-1] for levels in extractor.extract_features(batch)]
                bar.advance(len(batch))
        return np.stack(features)

    # A frozen probe says little about fine-tuning.
    if not (config.preprocess.resize or config.preprocess.crop or config.model.finetune):
        images = load_image_list(audit / IMAGES_FILE)
        size = task.select_backbone_size(images, extract_features)
    return FeatureSettings(backbone_size=size, precision=precision)


def choose_feature_precision(
    config: Config, weights: PretrainedWeights, task: TaskModel
) -> FeaturePrecision:
    """Prefer int8 on a CPU, so that the head trains on the features of the fastest variant."""
    precision = config.model.precision
    uses_int8 = precision == "int8" or (precision == "auto" and has_fast_int8())
    can_use_int8 = find_backbone_class(weights).supports_int8 and task.supports_int8
    has_gpu = bool(tf.config.list_logical_devices("GPU"))
    return "int8" if uses_int8 and can_use_int8 and not has_gpu else choose_precision(config)

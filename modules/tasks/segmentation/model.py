"""The segmenter's training samples, head and exported outputs."""

from collections.abc import Callable, Iterator, Sequence
from typing import ClassVar

import keras
import numpy as np
import tensorflow as tf
from PIL import Image

from pixelrail.data.images.visualization import render_overlay
from pixelrail.data.storage.records import Fields
from pixelrail.modules.backbones.base import Backbone
from pixelrail.modules.evaluation.competing_thresholds import compute_logit_offsets
from pixelrail.modules.preprocessing import tiling
from pixelrail.modules.preprocessing.examples import parse_tensor
from pixelrail.modules.tasks.model import (
    Calibration,
    CalibrationContext,
    InferenceFunction,
    TaskModel,
)
from pixelrail.modules.tasks.segmentation.calibration import fit_mask_thresholds
from pixelrail.modules.tasks.segmentation.unet import Decoder
from pixelrail.modules.training.hyperparameters import TrainingDefaults
from pixelrail.modules.training.sample_store import Sample
from pixelrail.schema.feature_keys import MASK, NAME, PIXELS, TARGET
from pixelrail.schema.records.dataset import MaskEncoding
from pixelrail.schema.records.preprocessing import PreprocessingSpec

MAX_SMOOTH_SIZE = 1024  # logits are upsampled up to this size, and class indices beyond it


def transform_mask(content: tf.Tensor, spec: PreprocessingSpec) -> tf.Tensor:
    """Return a MASK, which is already oriented, in the geometry of its image's PIXELS."""
    mask = tf.io.decode_png(content, 1, tf.uint16)
    if not spec.tile:
        mask = tf.image.resize(mask, [spec.resize] * 2, "nearest")
    return mask[..., 0]


class SegmentationModel(TaskModel):
    binary_outputs = ("mask",)
    defaults = TrainingDefaults(
        steps=1200,
        batch_size=8,
        learning_rate=3e-3,
        weight_decay=0.05,
        loss="cross_entropy_dice",
        label_smoothing=0.0,
        metrics=("mean_iou", "accuracy"),
        balance=0.0,
    )
    head_uses_pixels = True
    feature_type = np.float16
    target_transforms: ClassVar = {MASK: (TARGET, transform_mask)}

    @property
    def _encoding(self) -> MaskEncoding:
        assert self.mask_encoding
        return self.mask_encoding

    def read_samples(self, row: Fields) -> Iterator[Sample]:
        pixels, mask = parse_tensor(row[PIXELS], np.uint8), parse_tensor(row[TARGET], np.int16)
        if not self.preprocessing.tile:
            yield Sample((pixels,), mask - 1)
            return
        frame, target, spec = tf.constant(pixels), tf.constant(mask), self.preprocessing
        for index in range(tiling.compute_tile_grid(frame, spec)[0]):
            tiles = tiling.extract_tile_row(frame, index, spec).numpy()
            masks = tiling.extract_tile_row(target, index, spec, reflect=False).numpy()
            for tile, tile_mask in zip(tiles, masks, strict=True):
                if tile_mask.any():
                    yield Sample((tile,), tile_mask - 1)

    def extract_features(self, backbone: Backbone, images: tf.Tensor) -> list[tf.Tensor]:
        return backbone.extract_pyramid(images)

    def build_head(self, features: Sequence[np.ndarray], seed: int) -> keras.Layer:
        return Decoder(features, self.preprocessing.input_size, len(self.classes), seed)

    def get_logits_shape(self) -> tuple[int, ...]:
        return (self.preprocessing.input_size, self.preprocessing.input_size, len(self.classes))

    def fit_calibration(
        self, held_out: Iterator[tuple[np.ndarray, np.ndarray]], context: CalibrationContext
    ) -> Calibration:
        def iterate_samples() -> Iterator[tuple[str, np.ndarray, np.ndarray]]:
            for origin, (logits, target) in zip(context.origins, held_out, strict=True):
                if not self.preprocessing.tile:  # resizing lowers the peak of a small region
                    logits = _resize_logits(logits, origin.size).numpy()
                is_scored = tf.image.resize(target[..., None], logits.shape[:2], "nearest") >= 0
                yield origin.id, logits[is_scored.numpy()[..., 0]], np.unique(target)

        if not context.targets:
            return Calibration()
        sources = dict(zip((origin.id for origin in context.origins), context.sources, strict=True))
        thresholds = fit_mask_thresholds(iterate_samples(), sources, self.classes, context.targets)
        return Calibration(thresholds=thresholds)

    def compute_probabilities(
        self, logits: tf.Tensor, calibration: Calibration
    ) -> tuple[tf.Tensor, tf.Tensor]:
        probabilities = tf.nn.softmax(self._apply_thresholds(logits[:, ::2, ::2], calibration))
        one_hot = tf.one_hot(tf.argmax(probabilities, -1), len(self.classes))
        fractions = tf.reduce_mean(one_hot, [1, 2])
        return fractions, tf.reduce_mean(tf.reduce_max(probabilities, -1), [1, 2])

    def compute_outputs(
        self, infer: InferenceFunction, pixels: tf.Tensor, size: tf.Tensor, calibration: Calibration
    ) -> dict[str, tf.Tensor]:
        def infer_with_summary(batch: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
            logits, features = infer(batch)
            _, confidence = self.compute_probabilities(logits, calibration)
            summary = tf.concat([confidence[:, None], features], 1)
            return self._apply_thresholds(logits, calibration), summary

        def predict_tile(tile: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
            shape = [self.preprocessing.input_size] * 2 + [3]
            logits, summary = infer_with_summary(tf.ensure_shape(tile, shape)[None])
            return tf.nn.softmax(logits[0]), summary[0]

        def prepend_fractions(mask: tf.Tensor, summary: tf.Tensor) -> tf.Tensor:
            """Count the mask itself: tiles overlap, and a subsample may miss a thin region."""
            mask = tf.cast(mask, tf.int32)
            areas = (tf.cast(tf.equal(mask, index), tf.float32) for index in range(class_count))
            return tf.concat([tf.stack(list(map(tf.reduce_mean, areas))), summary], 0)

        def predict_tiled(frame: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
            mask, summary = tiling.stitch_tiles(frame, self.preprocessing, predict_tile)
            return _encode_png(self._to_mask_values(mask)), prepend_fractions(mask, summary)

        def upsample_mask(inputs: Sequence[tf.Tensor]) -> tuple[tf.Tensor, tf.Tensor]:
            logits, summary, size = inputs
            mask = tf.argmax(_resize_logits(logits, size), -1, tf.int32)
            values = tf.image.resize(self._to_mask_values(mask), size, "nearest")
            return _encode_png(values), prepend_fractions(mask, summary)

        class_count, dtypes = len(self.classes), (tf.string, tf.float32)
        if self.preprocessing.tile:
            masks, summary = tf.map_fn(
                predict_tiled, pixels, fn_output_signature=dtypes, parallel_iterations=1
            )
        else:
            inputs = (*infer_with_summary(pixels), size)
            masks, summary = tf.map_fn(
                upsample_mask, inputs, fn_output_signature=dtypes, parallel_iterations=2
            )
        return {
            "mask": masks,
            "probabilities": summary[:, :class_count],
            "confidence": summary[:, class_count],
            "features": summary[:, class_count + 1 :],
        }

    @staticmethod
    def augment_target(target: np.ndarray, warp: Callable[[np.ndarray], np.ndarray]) -> np.ndarray:
        return warp(target.astype(np.int32)).astype(target.dtype)

    @staticmethod
    def visualize_record(row: Fields) -> tuple[Image.Image, str]:
        image = Image.fromarray(parse_tensor(row[PIXELS], np.uint8))
        return render_overlay(image, parse_tensor(row[TARGET], np.int32) - 1), row[NAME].decode()

    def _apply_thresholds(self, logits: tf.Tensor, calibration: Calibration) -> tf.Tensor:
        if not calibration.thresholds:
            return logits
        return logits + compute_logit_offsets(self.classes, calibration.thresholds)

    def _to_mask_values(self, mask: tf.Tensor) -> tf.Tensor:
        """Map [height, width] class indices to the pixel values of the training masks."""
        values = np.array(self._encoding.values).reshape(len(self.classes), -1)
        table = values.astype(np.uint16 if values.max() > 255 else np.uint8)
        return tf.gather(table, tf.cast(mask, tf.int32))


def _resize_logits(logits: tf.Tensor, size: tf.Tensor) -> tf.Tensor:
    # At 40 megapixels, logits would take gigabytes and even indices 160 MB.
    return tf.image.resize(logits, tf.minimum(size, MAX_SMOOTH_SIZE))


def _encode_png(mask: tf.Tensor) -> tf.Tensor:
    return tf.io.encode_png(mask, compression=3)

"""Find the masks that the model confidently contradicts, away from the regions' boundaries."""

import base64
from collections.abc import Iterable, Mapping
from typing import NamedTuple, Self

import numpy as np
from PIL import Image

from pixelrail.data.images.visualization import render_overlay
from pixelrail.data.masks.class_indices import IGNORED, pack_mask, unpack_mask
from pixelrail.modules.review.task_review import (
    LabelIssue,
    Preannotation,
    PredictedImage,
    TaskReview,
)
from pixelrail.modules.review.tiles import list_tile_windows
from pixelrail.modules.tasks.definition import Outputs
from pixelrail.modules.tasks.segmentation.predictions import decode_mask
from pixelrail.runtime.lazy_sequences import FileBackedSequence
from pixelrail.schema.feature_keys import MASK
from pixelrail.schema.records.model_card import ModelCard

MIN_SCORE = 0.1
MIN_CLASS_IMAGES = 20  # with fewer, the quartiles of their scores are unreliable
OUTLIER_RANGES = 3  # interquartile ranges above the upper quartile
PRIOR_FRACTION = 0.002  # of the image, added to each class's area so that specks score low
EVIDENCE_SIZE = 256


class _ClassErrors(NamedTuple):
    id: str
    scores: np.ndarray  # [classes]; NaN if neither the mask nor the prediction has the class
    is_missing: np.ndarray  # [classes]: whether the mask has less than the prediction
    evidence: str

    @classmethod
    def from_image(cls, image: PredictedImage, card: ModelCard) -> Self:
        missing, extra, areas = np.sum([_count_errors(*sample) for sample in image.samples], 0)
        scores = (missing + extra) / (areas + PRIOR_FRACTION * areas.sum() + 1)
        mask = pack_mask(_stitch_predictions(image, card)) if scores.max() >= MIN_SCORE else b""
        evidence = base64.b64encode(mask).decode()
        return cls(image.record.id, np.where(areas, scores, np.nan), missing >= extra, evidence)


class MaskReview(TaskReview):
    annotation_kind = "brush"
    legend = "Left: the annotated mask. Right: the prediction. Gray pixels are ignored."

    def inspect_images(
        self, images: Iterable[PredictedImage], card: ModelCard
    ) -> Iterable[LabelIssue]:
        """An error that the model makes on most images of a class says little about one mask."""
        errors = FileBackedSequence(_ClassErrors.from_image(image, card) for image in images)
        scores = np.array([each.scores for each in errors])
        min_scores = np.array([_fit_min_score(column) for column in scores.T])
        return filter(None, (_create_issue(each, min_scores, card) for each in errors))

    def render_issue(
        self, image: Image.Image, record: Mapping[str, bytes], issue: LabelIssue, card: ModelCard
    ) -> Image.Image:
        masks = map(unpack_mask, (record[MASK], base64.b64decode(issue.evidence)))
        steps = ((mask, max(min(mask.shape) // max(image.size), 1)) for mask in masks)
        overlays = [np.asarray(render_overlay(image, mask[::n, ::n])) for mask, n in steps]
        return Image.fromarray(np.hstack(overlays))

    def compute_uncertainty(self, outputs: Outputs, card: ModelCard) -> float:
        return max(1 - float(outputs["confidence"]), 0)

    def create_preannotation(self, outputs: Outputs, card: ModelCard) -> Preannotation:
        return Preannotation(mask=decode_mask(outputs, card))


def _fit_min_score(scores: np.ndarray) -> float:
    """Return the score above which an image is an outlier among those that have the class."""
    if len(scores := scores[~np.isnan(scores)]) < MIN_CLASS_IMAGES:
        return MIN_SCORE
    lower, upper = np.quantile(scores, [0.25, 0.75])
    return max(MIN_SCORE, upper + OUTLIER_RANGES * (upper - lower))


def _create_issue(
    errors: _ClassErrors, min_scores: np.ndarray, card: ModelCard
) -> LabelIssue | None:
    scores = np.where(errors.scores >= min_scores, errors.scores, 0)
    if not scores[index := int(scores.argmax())]:
        return None
    is_missing = errors.is_missing[index]
    return LabelIssue(
        id=errors.id,
        score=scores[index],
        kind="missing_region" if is_missing else "extra_region",
        label="mask",
        suggested=f"{'more' if is_missing else 'less'} {card.classes[index]}",
        evidence=errors.evidence,
    )


def _count_errors(logits: np.ndarray, target: np.ndarray) -> np.ndarray:
    """Return [3, classes]: the confident pixels that the mask lacks and adds, and the union."""
    predicted, class_count = logits.argmax(-1), logits.shape[-1]
    is_scored = target != IGNORED
    differs = is_scored & (predicted != target)
    # A boundary that is off by one pixel is no error, but a missing line of that width is.
    is_error = differs & ~(_is_adjacent(predicted, target) & _is_adjacent(target, predicted))
    rows, labels = logits[is_error], target[is_error]
    weights = np.tanh((rows.max(1) - rows[np.arange(len(rows)), labels]) / 2)
    return np.array(
        [
            np.bincount(predicted[is_error], weights, class_count),
            np.bincount(labels, weights, class_count),
            np.bincount(np.append(target[is_scored], predicted[differs]), minlength=class_count),
        ]
    )


def _is_adjacent(mask: np.ndarray, other: np.ndarray) -> np.ndarray:
    """Return where `other` has the class of `mask` within one pixel."""
    windows = np.lib.stride_tricks.sliding_window_view(np.pad(other, 1, "edge"), mask.shape)
    return (windows == mask).any((0, 1))


def _stitch_predictions(image: PredictedImage, card: ModelCard) -> np.ndarray:
    """Return the class indices at a low resolution, or IGNORED if a tile was not a sample."""
    canvas = Image.new("I", (EVIDENCE_SIZE, EVIDENCE_SIZE), IGNORED)
    windows = (list_tile_windows(image.size, card.preprocessing) * EVIDENCE_SIZE).round()
    if len(windows) == len(image.samples):
        for (x1, y1, x2, y2), (logits, _) in zip(windows.astype(int), image.samples, strict=True):
            tile = Image.fromarray(logits.argmax(-1).astype(np.int32))
            size = max(x2 - x1, 1), max(y2 - y1, 1)
            canvas.paste(tile.resize(size, Image.Resampling.NEAREST), (x1, y1))
    return np.asarray(canvas)


REVIEW = MaskReview()

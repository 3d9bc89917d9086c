import numpy as np
from PIL import Image
from review_inputs import make_card, make_record

from pixelrail.data.masks.class_indices import pack_mask
from pixelrail.modules.review.task_review import PredictedImage
from pixelrail.modules.tasks.segmentation.review import REVIEW
from pixelrail.schema.records.preprocessing import PreprocessingSpec

CLASSES = ("background", "crack", "rust")
CARD = make_card("segment", CLASSES)
TRUTH = np.zeros((64, 64), np.int16)
TRUTH[5], TRUTH[20:40, 20:40] = 1, 2


def make_sample(predicted, target, confidence=6):
    return confidence * np.eye(3, dtype=np.float32)[predicted], target


def inspect_image(image, card):
    return next(iter(REVIEW.inspect_images([image], card)), None)


def inspect_mask(target, confidence=6):
    samples = [make_sample(TRUTH, target, confidence)]
    return inspect_image(PredictedImage(make_record(0, "digest"), (64, 64), samples), CARD)


def test_inspect_image_tolerates_shifted_boundaries_and_ignored_pixels():
    assert inspect_mask(np.roll(TRUTH, 1, 0)) is None
    assert inspect_mask(np.where(TRUTH == 2, -1, TRUTH)) is None


def test_inspect_image_finds_missing_thin_line_and_extra_region():
    missing = inspect_mask(TRUTH * (TRUTH != 1))
    assert (missing.kind, missing.suggested) == ("missing_region", "more crack")
    assert missing.score > 0.8 > inspect_mask(TRUTH * (TRUTH != 1), confidence=1).score
    target = TRUTH.copy()
    target[44:, :30] = 2
    assert inspect_mask(target).suggested == "less rust"


def test_render_issue_places_each_tile_in_the_image():
    card = make_card("segment", CLASSES, preprocessing=PreprocessingSpec(tile=64, overlap=0))
    empty = np.zeros_like(TRUTH)
    samples = [make_sample(empty, empty), make_sample(TRUTH, empty)]
    issue = inspect_image(PredictedImage(make_record(0, "digest"), (64, 128), samples), card)
    record = {"mask": pack_mask(np.hstack([empty, empty]))}
    is_tinted = np.asarray(
        REVIEW.render_issue(Image.new("RGB", (128, 64)), record, issue, card)
    ).any(2)
    assert np.array_equal(is_tinted, np.hstack([empty, empty, empty, TRUTH]) > 0)


def test_inspect_images_lists_outliers_but_not_the_errors_that_a_class_always_has():
    without_crack = TRUTH * (TRUTH != 1)  # the model never predicts it
    targets = [TRUTH] * 29 + [TRUTH * (TRUTH != 2)]
    images = [
        PredictedImage(
            make_record(i, "digest"), (64, 64), [make_sample(without_crack, target, 2 + i / 30)]
        )
        for i, target in enumerate(targets)
    ]
    assert all(inspect_image(image, CARD) for image in images)
    (issue,) = REVIEW.inspect_images(images, CARD)
    assert (issue.id, issue.suggested) == (images[-1].record.id, "more rust")

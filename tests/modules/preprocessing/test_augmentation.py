import numpy as np

from pixelrail.modules.preprocessing.augmentation import augment_sample
from pixelrail.modules.tasks.classification.model import ClassificationModel
from pixelrail.modules.tasks.segmentation.model import SegmentationModel
from pixelrail.modules.training.sample_store import Sample
from pixelrail.schema.records.preprocessing import PreprocessingSpec


def test_augment_sample_keeps_mask_aligned_with_image():
    mask = np.zeros((64, 64), np.int16)
    mask[10:40, 5:25], mask[50:, 40:] = 1, -1
    image = np.repeat(np.uint8(120 + 80 * mask)[..., None], 3, 2)
    task = SegmentationModel(("a", "b"), PreprocessingSpec(resize=64))
    generator, distinct_masks = np.random.default_rng(0), set()
    for _ in range(20):
        augmented = augment_sample(Sample((image,), mask), task, generator)
        gray = augmented.inputs[0][..., 0].astype(int)
        recovered_mask = np.round((gray - np.median(gray)) / 80)
        assert (recovered_mask == augmented.target).mean() > 0.97
        distinct_masks.add(augmented.target.tobytes())
    assert len(distinct_masks) > 15


def test_augment_sample_keeps_corner_of_whole_frame_for_classifier():
    image = np.zeros((64, 64, 3), np.uint8)
    image[:2, :2] = 255
    task = ClassificationModel(("a", "b"), PreprocessingSpec(resize=64))
    generator, sample = np.random.default_rng(0), Sample((image,), np.array(1))
    assert all(augment_sample(sample, task, generator).inputs[0].max() > 150 for _ in range(20))

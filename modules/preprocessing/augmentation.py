"""Random augmentation of a training sample. A mask gets the same geometry as its image."""

import numpy as np
from PIL import Image

from pixelrail.modules.preprocessing.warp import Warp
from pixelrail.modules.tasks.model import TaskModel
from pixelrail.modules.training.sample_store import Sample

JITTER = 0.15  # maximum relative change of brightness and contrast


def augment_sample(sample: Sample, task: TaskModel, generator: np.random.Generator) -> Sample:
    """Apply a random square crop, horizontal flip, and brightness and contrast jitter."""
    frame = sample.inputs[0] if sample.frame is None else sample.frame
    height, width = frame.shape[:2]
    crop_size = min(height, width) * generator.uniform(task.min_crop_fraction, 1)
    left, top = generator.uniform(0, width - crop_size), generator.uniform(0, height - crop_size)
    box = (left, top, left + crop_size, top + crop_size)
    warp = Warp(box, task.preprocessing.input_size, bool(generator.choice([False, True])))
    pixels = warp(frame, Image.Resampling.BILINEAR).astype(np.float32)
    brightness, contrast = generator.uniform(1 - JITTER, 1 + JITTER, 2).astype(np.float32)
    pixels = ((pixels - pixels.mean()) * contrast + pixels.mean()) * brightness
    target = task.augment_target(sample.target, warp)
    return Sample((np.clip(pixels + 0.5, 0, 255).astype(np.uint8),), target)

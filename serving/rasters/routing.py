"""Decide from its header whether an image is predicted on by windows."""

import math

from pixelrail.data.rasters.files import read_image_size, read_tiff_header
from pixelrail.modules.tasks.registry import get_task
from pixelrail.schema.records.model_card import ModelCard

MAX_WHOLE_PIXELS = 16_000_000  # above it, concurrent windows are faster than one call


def needs_windows(path: str, card: ModelCard) -> bool:
    """An image within the limits keeps its PNG mask, which only one call can return."""
    if (header := read_tiff_header(path, card.limits)) and header.is_large:
        return True
    if not card.preprocessing.tile or "mask" in get_task(card.task).predictions.file_kinds:
        return False
    return math.prod(read_image_size(path, card.limits) or ()) > MAX_WHOLE_PIXELS

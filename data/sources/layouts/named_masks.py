"""Recognize `images/` beside `masks/` from the directory names."""

import itertools
from collections.abc import Sequence

from pixelrail.data.sources.layouts.file_names import ImageFile
from pixelrail.data.sources.layouts.mask_detection import (
    FILES_PER_SERIES,
    MaskLayout,
    Sampler,
    describe_location,
    detect_masks,
)
from pixelrail.data.sources.listing import escape_name
from pixelrail.schema.errors import DataRejectedError

IMAGE_DIRECTORIES = ("images", "image", "imgs", "img", "photos")
# In order of precedence.
MASK_DIRECTORIES = ("masks", "mask", "annotations/trimaps", "labels", "annotations")
MIN_FIELD_OF_VIEW_IOU = 0.9  # between the masks of different images


def find_named_masks(files: Sequence[ImageFile]) -> MaskLayout | None:
    """Match `images/` beside `masks/`, in or above split directories. No file is decoded."""

    def list_files_under(directory: str) -> list[ImageFile]:
        prefix = tuple(directory.split("/"))
        return [file for file in files if file.directories[: len(prefix)] == prefix]

    images, masks = (
        next(filter(None, map(list_files_under, directories)), [])
        for directories in (IMAGE_DIRECTORIES, MASK_DIRECTORIES)
    )
    return MaskLayout(images, masks, "named") if images and masks else None


def reject_field_of_view_masks(
    layout: MaskLayout, files: Sequence[ImageFile], sample_file: Sampler
) -> None:
    """Raise if the named masks hardly vary, and other `files` are masks of the same images."""
    if not (others := set(files).difference(layout.images, layout.masks)):
        return
    masks = layout.masks[:: -(-len(layout.masks) // FILES_PER_SERIES)]
    levels = [sample.levels for mask in masks if (sample := sample_file(mask.name))]
    ious = list(itertools.starmap(_compute_iou, itertools.pairwise(levels)))
    if min(ious, default=0) < MIN_FIELD_OF_VIEW_IOU:
        return
    if rival := detect_masks([*layout.images, *sorted(others)], sample_file):
        named, detected = (escape_name(describe_location(each.masks)) for each in (layout, rival))
        raise DataRejectedError(
            f"The images have two sets of masks: {named} are nearly identical, as masks of the "
            f"field of view are, and {detected} are masks too. Add one set to data.exclude."
        )


def _compute_iou(first: bytes, second: bytes) -> float:
    matches = [a == b for a, b in zip(first, second, strict=False) if a or b]
    return sum(matches) / max(len(matches), 1)

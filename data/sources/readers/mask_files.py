"""Read images that are paired with mask files."""

from collections.abc import Sequence

from pixelrail.data.sources.layouts.file_names import ImageFile
from pixelrail.data.sources.layouts.mask_detection import MaskLayout, describe_location
from pixelrail.data.sources.layouts.pairing import Pairing, is_background_image, pair_masks
from pixelrail.data.sources.layouts.split_directories import read_split_lists
from pixelrail.data.sources.listing import escape_name
from pixelrail.data.sources.mask_layers import EMPTY_MASK, format_mask_layers
from pixelrail.data.sources.readers.base import DataDirectory, Reading
from pixelrail.schema.errors import (
    DataRejectedError,
    InvalidImageError,
    InvalidMaskError,
    MissingFileError,
    UnlabeledImageError,
)
from pixelrail.schema.records.dataset import Row


def read_named_masks(directory: DataDirectory) -> Reading | None:
    """Read `images/` beside `masks/`, which no other layout competes with."""
    layout = directory.mask_layout
    return read_mask_files(directory) if layout and layout.evidence == "named" else None


def read_mask_files(directory: DataDirectory) -> Reading | None:
    if not (layout := directory.mask_layout):
        return None
    masks = escape_name(describe_location(layout.masks))
    pairing = pair_masks(layout.images, layout.masks, directory.excluded_images)
    if not pairing.masks and layout.evidence == "possible":
        return None
    if not pairing.masks:
        raise DataRejectedError(
            f"In {directory.root}, {masks} are masks, but none has the name of an image. Rename "
            "them, or list the pairs in a CSV file with the columns `path` and `mask`."
        )
    rows = _create_rows(directory, layout, pairing)
    if any(row.split == "train" for row in rows) and all(
        image.split in ("eval", "test") for image in pairing.masks
    ):
        raise DataRejectedError(
            f"In {directory.root}, {masks} are masks, but no training image has one, so there is "
            "nothing to learn from. Add annotated images to the training split, or list the pairs "
            "in a CSV file with the columns `path` and `mask` and no split."
        )
    return Reading(
        directory.create_source("mask", rows), f"images with masks ({masks.rstrip(',')})"
    )


def _create_rows(directory: DataDirectory, layout: MaskLayout, pairing: Pairing) -> list[Row]:
    root, is_named = directory.root, layout.evidence == "named"
    lists = (
        n for n in directory.other_files if not is_named or n.lower().startswith("annotations/")
    )
    listed_splits = read_split_lists(root, lists, {image.stem for image in pairing.masks})
    annotated_directories = {image.directories for image in pairing.masks}
    class_names = sorted(set(pairing.class_names.values()))
    rows = []
    for image in layout.images:
        if image.name in directory.excluded_images:
            continue
        masks, annotation = pairing.masks.get(image, []), None
        error = _check_pairing(image, masks, pairing)
        if masks and class_names:
            paths = {pairing.class_names[mask]: f"{root}/{mask.name}" for mask in masks}
            annotation = format_mask_layers({name: paths.get(name) for name in class_names})
        elif masks:
            annotation = f"{root}/{masks[0].name}"
        elif image.directories not in annotated_directories and is_background_image(image):
            annotation = EMPTY_MASK
        elif listed_splits and image.stem not in listed_splits and not is_named:
            error = UnlabeledImageError("The image has no mask and is in no split list. Excluded.")
        split = image.split or listed_splits.get(image.stem)
        name = escape_name(image.name)
        rows.append(Row(name, f"{root}/{image.name}", annotation, split, error=error))
    error = MissingFileError(
        "No image has this mask's name. Add the image, or add the mask to data.exclude."
    )
    return rows + [Row(escape_name(mask.name), "", error=error) for mask in pairing.unpaired]


def _check_pairing(
    image: ImageFile, masks: Sequence[ImageFile], pairing: Pairing
) -> InvalidImageError | None:
    names = " and ".join(escape_name(mask.name) for mask in masks)
    if rival := pairing.rivals.get(image):
        return InvalidMaskError(
            f"{names} matches both this image and {escape_name(rival.name)}. Add the files that "
            "are not training images to data.exclude."
        )
    if len({pairing.class_names.get(mask) for mask in masks}) < len(masks):
        return InvalidMaskError(
            f"The image has several masks: {names}. If each shows a part of the annotation, merge "
            "them into one file. If they are versions of one mask, add the others to data.exclude."
        )
    return None

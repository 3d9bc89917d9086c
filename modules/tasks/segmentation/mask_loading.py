"""Load a row's mask: from one file, from one file per class, from shapes, or as all background."""

import hashlib
from collections.abc import Iterable

from PIL import Image

from pixelrail.data.annotations.rasterization import rasterize_regions
from pixelrail.data.annotations.shapes import RegionAnnotation
from pixelrail.data.audit.findings import FindingCollector
from pixelrail.data.audit.inspection import ImageMetadata
from pixelrail.data.codecs.conversion import encode_png
from pixelrail.data.images.validation import ValidatedImage, read_image_file
from pixelrail.data.masks.class_files import merge_class_masks
from pixelrail.data.masks.named_regions import format_region_label
from pixelrail.data.masks.stripping import strip_mask
from pixelrail.data.sources.mask_layers import parse_mask_layers
from pixelrail.data.sources.run_length import decode_runs
from pixelrail.data.targets import Target
from pixelrail.schema.config.sections import DataConfig, Limits
from pixelrail.schema.errors import DataRejectedError, InvalidImageError


def load_mask(annotation: str | bytes, image: ValidatedImage, limits: Limits) -> Target:
    """The label is the mask's digest. Layers add a slash and the names of their classes."""
    if RegionAnnotation.matches_text(annotation):
        mask, names = rasterize_regions(RegionAnnotation.from_text(str(annotation)), image, limits)
        # The digest is of the pixels, because a PNG encoder's output varies by version.
        label = format_region_label(hashlib.sha256(mask.data).hexdigest(), names)
        return Target(label, encode_png(Image.fromarray(mask)))
    layers = parse_mask_layers(annotation)
    if layers:
        contents = [_read_file(path, limits) if path else None for path in layers.values()]
        content = merge_class_masks(contents, limits)
    elif layers is not None:
        content = encode_png(Image.new("L", (image.width, image.height)))
    else:
        content = _read_file(annotation, limits) if isinstance(annotation, str) else annotation
    content = strip_mask(decode_runs(content, image.height, image.width), image, limits)
    suffix = "" if layers is None else f"/{'/'.join(layers)}"
    return Target(hashlib.sha256(content).hexdigest() + suffix, content)


def report_empty_masks(images: Iterable[ImageMetadata], findings: FindingCollector) -> None:
    message = (
        "The image has no mask, and its directory's name says that it shows no object, so it is "
        "used as all background. If that is wrong, add its mask or add it to data.exclude."
    )
    for image in images:
        if image.label.endswith("/"):
            findings.add_grouped_finding("empty_mask", message, image)


def name_layer_classes(images: Iterable[ImageMetadata], data: DataConfig) -> DataConfig:
    """Default `data.mask_values` to the values that the per-class mask files were merged to."""
    class_lists = {image.label.partition("/")[2] for image in images} - {""}
    if len(class_lists) > 1:
        raise DataRejectedError(
            f"The paths in data.path have masks for different classes: "
            f"{' and '.join(sorted(class_lists))}. Move them into one directory."
        )
    if not class_lists or data.mask_values is not None or data.classes:
        return data
    names = ["background", *class_lists.pop().split("/")]
    return data.model_copy(update={"mask_values": {name: i for i, name in enumerate(names)}})


def _read_file(path: str, limits: Limits) -> bytes:
    try:
        return read_image_file(path, limits)
    except InvalidImageError as error:
        raise type(error)(f"Its mask cannot be read. {error}") from error

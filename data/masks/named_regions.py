"""Map the class names of rasterized shapes to one encoding for the dataset.

Each image's mask numbers only its own labels, so adding a class changes no other image's target.
"""

import json
from collections.abc import Collection, Mapping, Sequence
from dataclasses import replace

import numpy as np

from pixelrail.data.annotations.shapes import BACKGROUND_LABEL, IGNORE_LABEL
from pixelrail.data.audit.findings import FindingCollector
from pixelrail.data.audit.inspection import ImageMetadata
from pixelrail.data.images.validation import ValidatedImage
from pixelrail.data.masks.audit import resolve_encoding
from pixelrail.data.masks.class_indices import IGNORED
from pixelrail.data.masks.colors import encode_mask_value
from pixelrail.data.masks.encoding import IGNORE, infer_encoding
from pixelrail.data.masks.reader import align_mask, decode_mask_file
from pixelrail.runtime.compact_maps import IndexMap
from pixelrail.runtime.formatting import format_name_list
from pixelrail.schema.class_names import build_vocabulary, match_class_names, normalize_class_name
from pixelrail.schema.config.sections import DataConfig, Limits, MaskValue
from pixelrail.schema.errors import DataRejectedError, InvalidMaskError
from pixelrail.schema.records.dataset import MaskEncoding

BACKGROUND = "background"


def format_region_label(digest: str, names: Sequence[str]) -> str:
    """Return the `Target.label` of a mask in which i + 1 means `names[i]`."""
    return digest + json.dumps(names)


def parse_region_label(label: str) -> list[str] | None:
    """Return None for the label of a mask file."""
    digest, bracket, rest = label.partition("[")
    return json.loads(bracket + rest) if bracket and digest.isalnum() else None


def resolve_region_encoding(
    images: IndexMap[ImageMetadata], data: DataConfig, findings: FindingCollector
) -> tuple[IndexMap[ImageMetadata], MaskEncoding]:
    """Return the images, whose summaries now have the encoding's values, and the encoding."""
    labels = {row: parse_region_label(image.label) for row, image in images.items()}
    names = [name for each in labels.values() for name in each or ()]
    if None in labels.values():
        files = {row: images[row] for row in images if labels[row] is None}
        encoding = _extend_encoding(resolve_encoding(files, data, findings), names, data)
    else:
        encoding = _build_encoding(names, data, findings)
        alignments = (image.summary.alignment for image in images.values())
        if not data.mask_orientation and "stored" in alignments:
            encoding = encoding.model_copy(update={"orientation": "stored"})
    remapped = images.copy()
    remapped.update((row, _remap_summary(images[row], labels[row], encoding)) for row in images)
    return remapped, encoding


def read_region_mask(
    content: bytes,
    names: Sequence[str],
    image: ValidatedImage,
    encoding: MaskEncoding,
    limits: Limits,
) -> np.ndarray:
    """Like `class_indices.read_mask`, for a mask in which i + 1 means `names[i]`."""
    indices = {name: encoding.values.index(value) for name, value in encoding.label_values}
    indices |= {name: index for index, name in enumerate(encoding.classes) if name not in indices}
    indices |= {IGNORE_LABEL: IGNORED, BACKGROUND_LABEL: 0}
    spellings = match_class_names(names, indices, {}).values()
    if unknown := [name for name in spellings if name not in indices]:
        raise InvalidMaskError(
            f"The annotation has {format_name_list(unknown)}, but the model's classes are "
            f"{format_name_list(encoding.classes)}. Rename or remove those shapes."
        )
    mask = align_mask(decode_mask_file(content, limits), image, encoding.orientation)
    return np.array([0, *map(indices.__getitem__, spellings)], np.int16)[mask.codes]


def _remap_summary(
    image: ImageMetadata, names: Sequence[str] | None, encoding: MaskEncoding
) -> ImageMetadata:
    if names is None:
        return image
    table = {"": encoding.values[0], IGNORE_LABEL: encoding.ignore, **dict(encoding.label_values)}
    values = (table[["", *names][value]] for value in image.summary.values)
    codes = tuple(encode_mask_value(value or 0) for value in values)
    return replace(
        image, summary=replace(image.summary, values=codes, colors=codes, edge_kind="other")
    )


def _extend_encoding(
    encoding: MaskEncoding, labels: Collection[str], data: DataConfig
) -> MaskEncoding:
    """Add the shapes' labels to the encoding of the mask files that they are listed with."""
    values = dict(zip(encoding.classes, encoding.values, strict=True))
    matches = match_class_names(sorted(set(labels)), values, data.class_map)
    if unknown := [label for label, name in matches.items() if name not in values]:
        raise DataRejectedError(
            f"data.path has both mask files and shapes. The shapes have "
            f"{format_name_list(unknown)}, but the masks' classes are "
            f"{format_name_list(encoding.classes)}. Name the masks' values in data.mask_values."
        )
    label_values = tuple((label, values[name]) for label, name in matches.items())
    return encoding.model_copy(update={"label_values": label_values})


def _build_encoding(
    labels: Collection[str], data: DataConfig, findings: FindingCollector
) -> MaskEncoding:
    names = [name for name in labels if name != IGNORE_LABEL]
    vocabulary = build_vocabulary(names)
    found = match_class_names(sorted(set(names)), vocabulary.values(), data.class_map)
    values = _assign_values(sorted(set(found.values())), data)
    if IGNORE_LABEL in labels:
        values.setdefault(IGNORE, 0xFF if 0xFF not in values.values() else 0xFFFF)
    encoding = infer_encoding([], values, None)
    matches = match_class_names(found.values(), encoding.classes, {})
    if unlisted := [n for n in matches.values() if n not in values and not _is_background(n)]:
        findings.add_finding(
            "unlisted_shapes",
            f"The config does not list {format_name_list(unlisted)}, so those shapes are "
            f"`{encoding.classes[0]}`. To train on them, list them with the other classes.",
        )
    class_values = dict(zip(encoding.classes, encoding.values, strict=True))
    label_values = tuple(
        (label, class_values.get(matches[name], encoding.values[0]))
        for label, name in found.items()
    )
    orientation = data.mask_orientation or "displayed"
    return encoding.model_copy(
        update={"kind": "index", "label_values": label_values, "orientation": orientation}
    )


def _assign_values(names: Sequence[str], data: DataConfig) -> dict[str, MaskValue]:
    """Return `data.mask_values`, or number the classes. The first is the background."""
    if isinstance(values := data.mask_values, Mapping):
        if not all(isinstance(value, int) for value in values.values()):
            raise DataRejectedError("data.mask_values has colors. For polygons, give integers.")
        first = min(values, key=lambda name: (not _is_background(name), values[name]))
        if values[first] and not _is_background(first):
            return {BACKGROUND: 0, **values}
        return {first: values[first], **values}
    classes = [name for name in data.classes or names if not _is_background(name)]
    if not classes:
        raise DataRejectedError(
            "No usable image has a polygon or a mask. The findings give causes."
        )
    if IGNORE in classes:
        raise DataRejectedError(
            f"The class name `{IGNORE}` is reserved. Rename it in data.class_map, or label the "
            f"shapes `{IGNORE_LABEL}` to leave them out of training."
        )
    return {name: value for value, name in enumerate([BACKGROUND, *classes])}


def _is_background(name: str) -> bool:
    return normalize_class_name(name) in (BACKGROUND, BACKGROUND_LABEL)

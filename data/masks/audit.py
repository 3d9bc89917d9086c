"""Resolve a dataset's mask encoding, and stop the run if it would lose or merge a class."""

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence, Set

from pixelrail.data.audit.findings import FindingCollector, get_sort_key
from pixelrail.data.audit.inspection import ImageMetadata
from pixelrail.data.masks.class_indices import count_class_pixels
from pixelrail.data.masks.encoding import (
    IGNORE,
    apply_class_map,
    format_mask_values,
    infer_encoding,
)
from pixelrail.data.masks.statistics import MaskStatistics
from pixelrail.runtime.index_ordering import sort_indices
from pixelrail.schema.config.sections import DataConfig, MaskOrientation
from pixelrail.schema.errors import AmbiguousMaskError, DataRejectedError, InvalidMaskError
from pixelrail.schema.records.dataset import MaskEncoding

MAX_REJECTIONS = 3
MIN_SPECK_MASKS = 3  # with one level
MIN_SPECK_FRACTION = 0.2  # of the specks of all levels


def resolve_encoding(
    images: Mapping[int, ImageMetadata], data: DataConfig, findings: FindingCollector
) -> MaskEncoding:
    """Return the encoding, or raise `DataRejectedError` if any mask is ambiguous under it."""
    rows = sort_indices(images, lambda row: get_sort_key(images[row]))
    masks: list[MaskStatistics] = [images[row].summary for row in rows]
    _reject_ambiguous_masks(findings)
    encoding = infer_encoding(masks, data.mask_values, data.classes, data.mask_threshold)
    orientation = data.mask_orientation or _infer_orientation(masks)
    speck_classes = _find_speck_classes(masks)
    for image in images.values():
        for cause in _find_ambiguities(image.summary, encoding, orientation, speck_classes):
            findings.add_grouped_finding(AmbiguousMaskError.kind, cause, image)
    _reject_ambiguous_masks(findings)
    if not (isinstance(data.mask_values, Mapping) and IGNORE in data.mask_values):
        _report_ignored_value(masks, encoding, findings)
    encoding = encoding.model_copy(update={"orientation": orientation or "displayed"})
    return apply_class_map(encoding, data.class_map)


def _report_ignored_value(
    masks: Sequence[MaskStatistics], encoding: MaskEncoding, findings: FindingCollector
) -> None:
    if (value := encoding.ignore) is None:
        return
    counts = Counter[object]()
    for mask in masks:
        counts.update(dict(zip(mask.values, mask.pixel_counts, strict=True)))
    fraction = counts[value] / counts.total()
    findings.add_finding(
        "ignored_value",
        f"The mask value {value} ({fraction:.1%} of the pixels) is ignored in training and "
        f"scoring. List it in data.mask_values, as a class or as `ignore: {value}`.",
    )


def _infer_orientation(masks: Sequence[MaskStatistics]) -> MaskOrientation | None:
    """Return the orientation of the masks whose size determines it, if they all agree."""
    known = {mask.alignment for mask in masks} - {None, "either"}
    return "stored" if known == {"stored"} else "displayed" if known == {"displayed"} else None


def _find_speck_classes(masks: Sequence[MaskStatistics]) -> set[int]:
    """A class repeats one level, but antialiasing gives objects of under a pixel any level."""
    counts = Counter(value for mask in masks for value in mask.speck_values)
    min_count = max(MIN_SPECK_MASKS, MIN_SPECK_FRACTION * counts.total())
    return {value for value, count in counts.items() if count >= min_count}


def _find_ambiguities(
    mask: MaskStatistics,
    encoding: MaskEncoding,
    orientation: MaskOrientation | None,
    speck_classes: Set[int],
) -> Iterator[str]:
    if mask.alignment == "either" and not orientation:
        yield (
            "The image has an EXIF orientation, and its mask fits both the displayed and the "
            "stored pixels. Set `data.mask_orientation: displayed` if the masks were drawn on "
            "the rotated images, or `stored` if on the unrotated pixels."
        )
    try:
        count_class_pixels(mask, encoding)
    except InvalidMaskError as error:
        # A file without classes, such as an image in place of its mask, is only skipped.
        if mask.has_regions:
            yield str(error)
        return
    values = sorted({*mask.region_values, *(v for v in mask.speck_values if v in speck_classes)})
    if values and encoding.kind == "binary" and encoding.threshold is None:
        yield (
            f"The mask has regions of {format_mask_values(values)}, which are not "
            "edge blending or compression noise. If they are classes, export the masks as PNG "
            "without antialiasing. Otherwise set "
            f"`data.mask_threshold: {mask.white_level // 2 + 1}`."
        )


def _reject_ambiguous_masks(findings: FindingCollector) -> None:
    ambiguous = [each for each in findings.list_findings() if each.kind == AmbiguousMaskError.kind]
    if ambiguous:
        raise DataRejectedError(
            *(f"{each.files[0]}: {each.message}" for each in ambiguous[:MAX_REJECTIONS])
        )

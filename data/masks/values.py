"""Infer which mask values are classes, and which one is ignored."""

from collections.abc import Iterable, Sequence

from pixelrail.data.masks.colors import unpack_color
from pixelrail.data.masks.palettes import is_renumbered, require_stable_colors
from pixelrail.data.masks.statistics import MAX_FEW_VALUES, MaskStatistics
from pixelrail.schema.config.sections import MaskValue
from pixelrail.schema.errors import DataRejectedError

MAX_INFERRED_CLASSES = 256  # more must be listed in data.classes or data.mask_values
MAX_OUTLIER_FRACTION = 0.1  # below this ratio to binary masks, multiclass masks are outliers
WHITE_LEVELS = (0xFF, 0xFFFF)


def infer_values(masks: list[MaskStatistics], class_count: int) -> Sequence[MaskValue]:
    """Infer the class values from the majority. `resolve_encoding` checks the other masks."""
    if not masks:
        raise DataRejectedError("No mask is valid. The findings give the cause for each.")
    if is_mixed_binary(masks):
        return [0, max(mask.white_level for mask in masks if mask.edge_kind != "other")]
    binary = [mask for mask in masks if mask.edge_kind != "other"]
    exact = _select_exact(masks, class_count)
    multiclass = [mask for mask in exact if mask.edge_kind == "other"]
    if len(binary) + len(multiclass) <= len(masks) / 2:
        raise _make_too_many_values_error(masks)

    color_count = sum(mask.is_colored for mask in multiclass)
    soft_count = sum(mask.edge_kind == "soft" for mask in masks)
    # An index encoding would ignore all white pixels in these masks.
    white_count = sum(m.mode in ("gray", "rgb") and m.white_level in m.values for m in binary)
    # Blank masks are often saved as grayscale, whatever the mode of the others.
    painted = [mask for mask in masks if mask.values != (0,) or mask.mode == "rgb"]
    is_color = color_count and sum(mask.mode == "rgb" for mask in painted) >= len(painted) / 2
    values: Sequence[MaskValue]
    if not is_color and _is_renumbered_binary(exact):
        values = [0, 0xFF]
    elif is_color or is_renumbered(exact):
        values = [unpack_color(code) for code in sorted({c for mask in exact for c in mask.colors})]
    elif find_boundary_levels(masks) or len(multiclass) - color_count >= max(
        soft_count, 1, MAX_OUTLIER_FRACTION * white_count
    ):
        require_stable_colors(exact)
        values = _infer_indices(_collect_levels(exact), class_count)
    else:
        values = _infer_binary_values(binary)

    if len(values) > max(MAX_FEW_VALUES, class_count):
        if sum(len(mask.values) - 2 * mask.flat_value_count for mask in exact) > 0:
            raise _make_too_many_values_error(masks)
        if len(values) > MAX_INFERRED_CLASSES:
            raise DataRejectedError(
                f"The masks have {len(values)} values. If each is a class, list them in "
                "data.mask_values. If they number objects, set `data.mask_threshold: 1`."
            )
    if len(values) < 2:
        raise _make_single_class_error(masks)
    return values


def is_mixed_binary(masks: list[MaskStatistics]) -> bool:
    """Detect masks of 0 and 1 among black and white masks, with no other values in any mask."""
    others = [mask for mask in masks if mask.edge_kind == "other" and mask.has_few_values]
    return (
        bool(others)
        and all(mask.values[-1] == 1 and not mask.is_colored for mask in others)
        and any(
            mask.edge_kind != "other" and mask.mode != "bits" and mask.values[-1] > 0x7F
            for mask in masks
        )
        and len({mask.colors[-1] for mask in others if mask.mode == "palette"}) < 2
        and not any(mask.mode == "palette" and mask.is_binary for mask in others)
    )


def find_boundary_levels(masks: list[MaskStatistics]) -> list[int]:
    """Return the gray levels on the masks' edges, if they are too few to be antialiasing."""
    soft = [mask for mask in masks if mask.edge_kind == "soft"]
    levels = {value for mask in soft for value in mask.values} - {0, *WHITE_LEVELS}
    return [] if len(levels) > 2 or any(mask.is_lossy for mask in soft) else sorted(levels)


def infer_ignored_value(masks: list[MaskStatistics], values: Sequence[MaskValue]) -> int | None:
    """Return white if it is not in `values`. Raises `DataRejectedError` if it may be a class."""
    exact = [m for m in _select_exact(masks, len(values)) if not m.is_colored and m.mode != "bits"]
    levels = _collect_levels(exact)
    white = min(levels.difference(values).intersection(WHITE_LEVELS), default=None)
    # If the masks have only black and white, ignoring white would ignore every object.
    if white is None or len(levels.intersection(values)) < 2:
        return None
    counts = [dict(zip(mask.values, mask.pixel_counts, strict=True)) for mask in exact]
    white_count = sum(each.get(white, 0) for each in counts)
    binary_count = sum(each.get(white, 0) for each in counts if each.keys() <= {0, white})
    object_count = sum(sum(each.values()) - each.get(0, 0) for each in counts) - white_count
    if binary_count > white_count / 2 or white_count > 2 * object_count:
        cause = "in masks with no other object" if binary_count else "larger than the objects"
        raise DataRejectedError(
            f"The value {white} may be a class or ignored pixels: its regions are {cause}. "
            f"List it in data.mask_values, as a class or as `ignore: {white}`. If every value "
            "above 0 is the foreground, set `data.mask_threshold: 1` instead."
        )
    return white


def _select_exact(masks: list[MaskStatistics], class_count: int) -> list[MaskStatistics]:
    """Return the lossless masks whose values may be classes plus an ignore value."""
    return [
        mask
        for mask in masks
        if not mask.is_lossy and (mask.has_few_values or 0 < len(mask.values) <= class_count + 1)
    ]


def _is_renumbered_binary(masks: list[MaskStatistics]) -> bool:
    """Detect binary masks whose palette indices differ by file, as PNG optimizers produce."""
    pairs = {pair for mask in masks for pair in zip(mask.values, mask.colors, strict=True)}
    return (
        len(pairs) > 2
        and any(mask.mode == "palette" for mask in masks)
        and all(mask.is_binary for mask in masks)
    )


def _collect_levels(masks: Iterable[MaskStatistics]) -> set[int]:
    """Return all gray levels and palette indices. White in a 1-bit file counts as 1."""
    gray = (mask for mask in masks if not mask.is_colored)
    return {min(v, 1) if mask.mode == "bits" else v for mask in gray for v in mask.values}


def _infer_indices(levels: set[int], class_count: int) -> list[int]:
    """Treat white as the ignore value after 0, 1, 2..., but as a class after 0 and 128."""
    values = sorted(levels)
    max_index = max(MAX_FEW_VALUES, class_count, 2 * len(values))
    if values[-1] in WHITE_LEVELS and values[-2] < min(max_index, values[-1] - 1):
        values.pop()
    # A class in data.classes may not occur in any mask yet.
    return list(range(class_count)) if values[-1] < class_count else values


def _infer_binary_values(masks: list[MaskStatistics]) -> list[int]:
    white = max((mask.white_level for mask in masks), default=0xFF)
    return sorted(
        {white * (value > mask.white_level // 2) for mask in masks for value in mask.values}
    )


def _make_too_many_values_error(masks: list[MaskStatistics]) -> DataRejectedError:
    unit = "colors" if any(mask.is_colored for mask in masks) else "gray levels"
    if any(mask.is_lossy for mask in masks):
        cause = "Lossy compression, such as JPEG's, blends the classes. Export them as PNG."
    else:
        cause = (
            "Interpolation or antialiasing causes this: export one value per class, and resize "
            "with nearest-neighbor. If each value is a class, list them in data.mask_values. "
            "For two classes, set data.mask_threshold to the lowest foreground value."
        )
    return DataRejectedError(f"The masks are not binary and have too many {unit}. {cause}")


def _make_single_class_error(masks: list[MaskStatistics]) -> DataRejectedError:
    if any(mask.is_lossy for mask in masks):
        remedy = "JPEG preserves only black and white classes. Export the masks as PNG."
    else:
        remedy = "Check how they were exported."
    return DataRejectedError(f"The masks have a single class, but 2 or more are required. {remedy}")

"""Infer a dataset's mapping from mask values to classes."""

from collections.abc import Iterable, Mapping, Sequence

from pixelrail.data.masks.palettes import require_stable_indices
from pixelrail.data.masks.statistics import MaskStatistics
from pixelrail.data.masks.values import (
    WHITE_LEVELS,
    find_boundary_levels,
    infer_ignored_value,
    infer_values,
    is_mixed_binary,
)
from pixelrail.schema.class_names import match_class_names
from pixelrail.schema.config.sections import MaskValue
from pixelrail.schema.errors import DataRejectedError
from pixelrail.schema.records.dataset import MaskEncoding

IGNORE = "ignore"


def infer_encoding(
    statistics: Iterable[MaskStatistics],
    mask_values: Mapping[str, MaskValue] | Sequence[MaskValue] | None,
    classes: Sequence[str] | None,
    threshold: int | None = None,
) -> MaskEncoding:
    """Return the encoding or raise `DataRejectedError`. `count_class_pixels` checks each mask."""
    masks = list(statistics)
    ignore = None
    if isinstance(mask_values, Mapping):
        classes = [name for name in mask_values if name != IGNORE]
        values, ignore = [mask_values[name] for name in classes], mask_values.get(IGNORE)
    elif mask_values is not None:
        values = list(mask_values)
    elif threshold:
        values = [0, max((mask.white_level for mask in masks if not mask.is_colored), default=0xFF)]
    else:
        values = list(infer_values(masks, len(classes or ())))

    if mask_values is not None:
        _validate_values([*values, *([] if ignore is None else [ignore])])
    classes = classes or _get_default_names(values)
    _validate_names(classes, values)
    encoding = _build_encoding(tuple(classes), tuple(values), ignore, masks)
    if threshold and encoding.kind != "binary":
        raise DataRejectedError(
            "data.mask_threshold gives the values 0 and 255, but data.mask_values lists "
            f"{format_mask_values(values)}. Remove one of the settings."
        )
    if threshold or encoding.kind != "binary":
        return encoding.model_copy(update={"threshold": threshold})
    if levels := find_boundary_levels(masks):
        raise DataRejectedError(
            f"The masks have {format_mask_values(levels)} on their edges. Add that to "
            "data.mask_values, as a class or as `ignore`, or set data.mask_threshold."
        )
    is_mixed = mask_values is None and is_mixed_binary(masks)
    return encoding.model_copy(update={"merged_values": ((1, max(values)),) if is_mixed else ()})


def apply_class_map(encoding: MaskEncoding, class_map: Mapping[str, str]) -> MaskEncoding:
    """Rename the classes. A merged class is predicted as the value of the class that it joined."""
    names = match_class_names(encoding.classes, encoding.classes, class_map)
    pairs = list(zip(encoding.classes, encoding.values, strict=True))
    values = {names[name]: value for name, value in reversed(pairs)}
    values |= {name: value for name, value in pairs if names[name] == name}
    if len(classes := tuple(dict.fromkeys(names.values()))) < 2:
        raise DataRejectedError("data.class_map merges all the classes of the masks into one.")
    targets = {value: values[names[name]] for name, value in pairs}
    targets |= {value: targets[target] for value, target in encoding.merged_values}
    return encoding.model_copy(
        update={
            "classes": classes,
            "values": tuple(map(values.__getitem__, classes)),
            "merged_values": tuple(pair for pair in targets.items() if pair[0] != pair[1]),
        }
    )


def format_mask_value(value: MaskValue) -> str:
    return str(value) if isinstance(value, int) else f"#{bytes(value).hex()}"


def format_mask_values(values: Sequence[MaskValue]) -> str:
    return ", ".join(map(format_mask_value, values[:8])) + (", ..." if len(values) > 8 else "")


def _build_encoding(
    classes: tuple[str, ...],
    values: tuple[MaskValue, ...],
    ignore: MaskValue | None,
    masks: list[MaskStatistics],
) -> MaskEncoding:
    if any(isinstance(value, tuple) for value in (*values, ignore)):
        return MaskEncoding(kind="colour", classes=classes, values=values, ignore=ignore)
    if ignore is None and any(set(values) == {0, white} for white in WHITE_LEVELS):
        return MaskEncoding(kind="binary", classes=classes, values=values)
    require_stable_indices(masks)
    if ignore is None:
        ignore = infer_ignored_value(masks, values)
    return MaskEncoding(kind="index", classes=classes, values=values, ignore=ignore)


def _get_default_names(values: Sequence[MaskValue]) -> list[str]:
    if any(set(values) == {0, other} for other in (1, *WHITE_LEVELS)):
        return ["foreground" if value else "background" for value in values]
    return [format_mask_value(value) for value in values]


def _validate_values(values: Sequence[MaskValue]) -> None:
    for value in values:
        channels, maximum = ((value,), 0xFFFF) if isinstance(value, int) else (value, 0xFF)
        if not all(0 <= channel <= maximum for channel in channels):
            raise DataRejectedError(f"data.mask_values: {value} is outside 0 to {maximum}.")
        if values.count(value) > 1:
            raise DataRejectedError(f"data.mask_values has {value} twice. Use distinct values.")
    if len({type(value) for value in values}) > 1:
        raise DataRejectedError(
            "data.mask_values mixes numbers and colors. Write black as [0, 0, 0]."
        )


def _validate_names(classes: Sequence[str], values: Sequence[MaskValue]) -> None:
    if len(classes) != len(values):
        raise DataRejectedError(
            f"data.classes lists {len(classes)} classes, but the masks have {len(values)} values "
            f"({format_mask_values(values)}). Map each class to a value in data.mask_values."
        )
    if len(set(classes)) < max(2, len(classes)):
        raise DataRejectedError(
            "Masks need two or more classes, each with a unique name. "
            "Correct data.mask_values or data.classes."
        )

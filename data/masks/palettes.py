"""Decide whether the indices or the colors of palette masks identify their classes."""

from pixelrail.data.masks.statistics import MaskStatistics
from pixelrail.schema.errors import DataRejectedError


def is_renumbered(masks: list[MaskStatistics]) -> bool:
    """Return whether a color's index varies between files, as image optimizers cause."""
    palettes = [mask for mask in masks if mask.mode == "palette" and mask.has_few_values]
    # Colors cannot identify the classes of a file in which two indices have one color.
    if not palettes or any(len(set(mask.colors)) < len(mask.colors) for mask in palettes):
        return False
    indices = {color: index for index, color in _collect_entries(palettes)}
    # A writer may save a file that has only gray colors without a palette.
    others = [
        m for m in masks if m.mode in ("gray", "rgb") and not m.is_colored and m.has_few_values
    ]
    entries = _collect_entries(palettes) | {pair for pair in _collect_entries(others) if pair[0]}
    return any(indices.get(color, index) != index for index, color in entries)


def require_stable_indices(masks: list[MaskStatistics]) -> None:
    """Raise `DataRejectedError` if reading the palette indices would mix classes."""
    if is_renumbered(masks):
        raise DataRejectedError(
            "The masks' palette indices vary between files, but data.mask_values lists numbers. "
            "Remove it, or list colors, such as [200, 0, 0]."
        )


def require_stable_colors(masks: list[MaskStatistics]) -> None:
    """Raise `DataRejectedError` if an index has several colors, each of which may be a class."""
    colors: dict[int, int] = {}
    for index, color in sorted(_collect_entries([m for m in masks if m.mode == "palette"])):
        if colors.setdefault(index, color) != color:
            raise DataRejectedError(
                f"Palette index {index} is #{colors[index]:06x} in some masks and #{color:06x} in "
                "others. Set data.mask_values to the indices ([0, 1, ...]) or to the colors "
                "([[0, 0, 0], [200, 0, 0], ...]), whichever identify the classes."
            )


def _collect_entries(masks: list[MaskStatistics]) -> set[tuple[int, int]]:
    return {pair for mask in masks for pair in zip(mask.values, mask.colors, strict=True)}

"""Convert mask files to and from class indices.

Call `inspect_mask` on every mask, `resolve_encoding` on all results, then `read_mask` on each.
Class indices are [height, width] int16, aligned with the oriented image.
"""

from collections import Counter
from collections.abc import Iterable

import numpy as np
from PIL import Image

from pixelrail.data.codecs import registry
from pixelrail.data.codecs.conversion import encode_png
from pixelrail.data.images.validation import ValidatedImage
from pixelrail.data.masks.colors import encode_mask_value, pack_colors, unpack_color
from pixelrail.data.masks.encoding import format_mask_values
from pixelrail.data.masks.reader import align_mask, decode_mask_file
from pixelrail.data.masks.statistics import MAX_VALUES, MaskStatistics, compute_mask_statistics
from pixelrail.schema.config.sections import Limits
from pixelrail.schema.errors import InvalidMaskError
from pixelrail.schema.records.dataset import MaskEncoding

IGNORED = -1

_UNKNOWN = -2
_MAX_LOST_FRACTION = 0.4  # per class; the loss of a line 2/3 as wide as a resized pixel


def inspect_mask(
    content: bytes, image: ValidatedImage, limits: Limits, resize: int
) -> MaskStatistics:
    """Return the statistics, or raise `InvalidMaskError` if decoding or the size check fails."""
    return compute_mask_statistics(align_mask(decode_mask_file(content, limits), image), resize)


def count_class_pixels(mask: MaskStatistics, encoding: MaskEncoding) -> Counter[str]:
    """Return the pixel count per class. Raises the same `InvalidMaskError` as `read_mask`."""
    return _sum_by_class(mask, mask.pixel_counts, encoding)


def find_erased_classes(masks: Iterable[MaskStatistics], encoding: MaskEncoding) -> tuple[str, ...]:
    """Return the classes too thin to survive the resize. All `masks` must match `encoding`."""
    total: Counter[str] = Counter()
    lost: Counter[str] = Counter()
    for mask in masks:
        total += count_class_pixels(mask, encoding)
        lost += _sum_by_class(mask, mask.lost_counts, encoding)
    return tuple(name for name in encoding.classes if lost[name] > _MAX_LOST_FRACTION * total[name])


def read_mask(
    content: bytes, image: ValidatedImage, encoding: MaskEncoding, limits: Limits
) -> np.ndarray:
    """Return each pixel's index in `encoding.classes` or `IGNORED`. Raises `InvalidMaskError`."""
    mask = align_mask(decode_mask_file(content, limits), image, encoding.orientation)
    stats = compute_mask_statistics(mask)
    return _map_codes(mask.codes, stats.values, _get_class_indices(stats, encoding))


def pack_mask(indices: np.ndarray) -> bytes:
    """Encode class indices as a record's `MASK` feature: a 16-bit PNG of index + 1."""
    return encode_png(Image.fromarray((indices.astype(np.int16) - IGNORED).view(np.uint16)))


def unpack_mask(content: bytes) -> np.ndarray:
    return _decode_pixels(content).astype(np.int16) + IGNORED


def read_predicted_mask(png: bytes, encoding: MaskEncoding) -> np.ndarray:
    """Return the class indices of a predicted mask, which uses the dataset's mask values."""
    pixels = _decode_pixels(png)
    codes = pack_colors(pixels) if pixels.ndim == 3 else pixels
    values = [encode_mask_value(value) for value in encoding.values]
    indices = _map_codes(codes, values, range(len(values)))
    if indices.min() == _UNKNOWN:
        raise InvalidMaskError("The predicted mask has values that are not in the model card.")
    return indices


def _decode_pixels(png: bytes) -> np.ndarray:
    with registry.open_image(png) as decoded:
        decoded.load()
    return np.asarray(decoded)


def _map_codes(codes: np.ndarray, values: Iterable[int], indices: Iterable[int]) -> np.ndarray:
    known_values = list(values)
    # Zeroed pages use no memory until written, and a color table has 16 million entries.
    table = np.zeros(max(int(codes.max()), *known_values) + 1, np.int16)
    table[known_values] = [index - _UNKNOWN for index in indices]
    return table[codes] + _UNKNOWN


def _sum_by_class(
    mask: MaskStatistics, counts: Iterable[int], encoding: MaskEncoding
) -> Counter[str]:
    totals: Counter[str] = Counter()
    for index, count in zip(_get_class_indices(mask, encoding), counts, strict=True):
        if index != IGNORED:
            totals[encoding.classes[index]] += count
    return totals


def _get_class_indices(mask: MaskStatistics, encoding: MaskEncoding) -> list[int]:
    """Return the class index of each of `mask.values`."""
    if not mask.values:
        raise InvalidMaskError(
            f"The mask has over {MAX_VALUES} distinct values. Export it with one value per class."
        )
    if encoding.kind == "binary":
        black_index = encoding.values.index(0)
        if threshold := encoding.threshold:
            return [int(level >= threshold) ^ black_index for level in mask.levels]
        if mask.edge_kind != "other":
            return [
                1 - black_index if value > mask.white_level // 2 else black_index
                for value in mask.values
            ]
        if mask.mode == "palette" and mask.is_binary:
            return [1 - black_index if color else black_index for color in mask.colors]
    if mask.is_lossy and mask.values != (0,):
        raise InvalidMaskError("Lossy compression blended the mask's classes. Export it as PNG.")

    is_color = mask.is_colored or encoding.kind == "colour"
    codes = mask.colors if is_color else mask.values
    if mask.mode == "bits" and not is_color and 0xFF not in encoding.values:
        codes = tuple(min(code, 1) for code in codes)
    indices = {value: index for index, value in enumerate(encoding.values)}
    indices |= {value: indices[target] for value, target in encoding.merged_values}
    if encoding.ignore is not None:
        indices[encoding.ignore] = IGNORED
    values = [unpack_color(code) if is_color else code for code in codes]
    if unknown := [value for value in values if value not in indices]:
        hint = ", or set data.mask_threshold to the lowest foreground value."
        raise InvalidMaskError(
            f"The mask contains {format_mask_values(unknown)}, but the class values are "
            f"{format_mask_values(encoding.values)}. Correct the mask, or list all values in "
            "data.mask_values" + (hint if encoding.kind == "binary" and not is_color else ".")
        )
    return [indices[value] for value in values]

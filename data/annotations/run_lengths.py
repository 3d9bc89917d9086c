"""Validate run-length masks, which pycocotools decodes without checking their length."""

import itertools
import re
from collections.abc import Iterator, Sequence
from typing import Any

from pixelrail.data.annotations.shapes import Bounds, Shape

MAX_MASK_PIXELS = 2**31 - 1  # pycocotools counts in 32 bits
BRUSH_CHANNEL_COUNT = 4  # RGBA; the alpha channel is the mask

# One count of a compressed string: 5 bits per character, least significant first.
_COMPRESSED_COUNT = re.compile(r"[P-o]{0,6}[0-O]")


def encode_coco_rle(shape: Shape) -> dict[str, Any]:
    """Return pycocotools' RLE of a run-length shape. A row-major shape is transposed."""
    from pycocotools import mask as coco_mask

    width, height, counts = shape.geometry[-3:]
    if not (min(width, height) > 0 and width * height <= MAX_MASK_PIXELS):
        raise ValueError(f"a run-length mask has the size {width}x{height}")
    if shape.kind == "brush":
        counts = _decode_brush(bytes(counts), width * height)
    elif isinstance(counts, str):
        counts = _decompress_counts(counts)
    if any(type(count) is not int or count < 0 for count in counts):
        raise ValueError("a run length is not a non-negative integer")
    if (total := sum(counts)) != width * height:
        raise ValueError(f"the run lengths of a {width}x{height} mask sum to {total}")
    size = [height, width] if shape.kind == "coco_rle" else [width, height]
    rle: Any = {"size": size, "counts": counts}
    return dict(coco_mask.frPyObjects(rle, *size))


def compute_bounds(shape: Shape, is_normalized: bool) -> Bounds:
    """Return the box around any shape."""
    if shape.bounds:
        return shape.bounds
    from pycocotools import mask as coco_mask

    rle: Any = encode_coco_rle(shape)
    x, y, width, height = coco_mask.toBbox(rle).tolist()
    if shape.kind != "coco_rle":
        x, y, width, height = y, x, height, width
    x_unit, y_unit = shape.geometry[-3:-1] if is_normalized else (1, 1)
    return x / x_unit, y / y_unit, (x + width) / x_unit, (y + height) / y_unit


def _decompress_counts(text: str) -> list[int]:
    tokens, counts = _COMPRESSED_COUNT.findall(text), list[int]()
    if sum(map(len, tokens)) != len(text):
        raise ValueError("a compressed run-length string is corrupt")
    for token in tokens:
        value = sum((ord(char) - 48 & 31) << 5 * index for index, char in enumerate(token))
        value -= (value >> 5 * len(token) - 1) << 5 * len(token)  # two's complement
        counts.append(value + (counts[-2] if len(counts) > 2 else 0))
    return counts


def _decode_brush(content: bytes, pixel_count: int) -> Sequence[int]:
    """Return alternating counts of unpainted and painted pixels."""
    counts, position = [0], 0
    for length, value in _read_brush_runs(content, pixel_count * BRUSH_CHANNEL_COUNT):
        alpha_count = (position + length) // BRUSH_CHANNEL_COUNT - position // BRUSH_CHANNEL_COUNT
        position += length
        if alpha_count and (value > 127) == len(counts) % 2:
            counts.append(0)
        counts[-1] += alpha_count
    return counts


def _read_brush_runs(content: bytes, sample_count: int) -> Iterator[tuple[int, int]]:
    """Yield the (length, value) runs of the bit stream that Label Studio's editor writes."""
    bits, offset = f"{int.from_bytes(content):0{8 * len(content)}b}", 0

    def read_bits(count: int) -> int:
        nonlocal offset
        if (offset := offset + count) > len(bits):
            raise ValueError("a brush mask is truncated")
        return int(bits[offset - count : offset], 2)

    if (remaining := read_bits(32)) != sample_count:
        raise ValueError("a brush mask does not have the size original_width x original_height")
    value_bits = read_bits(5) + 1
    length_bits = [read_bits(4) + 1 for _ in range(4)]
    while remaining > 0:
        is_repeated = read_bits(1)
        length = min(remaining, read_bits(length_bits[read_bits(2)]) + 1)
        remaining -= length
        for run_length in [length] if is_repeated else itertools.repeat(1, length):
            yield run_length, read_bits(value_bits)

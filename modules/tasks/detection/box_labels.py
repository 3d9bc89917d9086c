"""An image's audited boxes as the text of its label, which fingerprints and `diff` compare."""

import json
from collections.abc import Iterable

from pixelrail.data.annotations.boxes import Box
from pixelrail.schema.records.corrections import LabelPart

DECIMALS = 7  # the resolution of float32 near 1


def encode_label(boxes: Iterable[Box]) -> str:
    """`boxes` are fractions of the oriented image. Their order does not affect the result."""
    rows = ((box.label, *(round(v, DECIMALS) for v in box[1:5]), box.is_crowd) for box in boxes)
    return json.dumps(sorted(rows), separators=(",", ":"))


def decode_label(label: str) -> list[Box]:
    return [Box(*row) for row in json.loads(label)]


def to_label_part(box: Box) -> LabelPart:
    x1, y1, x2, y2 = (round(float(value), DECIMALS) for value in box[1:5])
    return LabelPart(label=box.label, box=(x1, y1, x2, y2), is_crowd=box.is_crowd)

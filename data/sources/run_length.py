"""Kaggle's run-length masks: pairs of a 1-based start and a length, by default column-major."""

import itertools
import re
from collections.abc import Iterable, Sequence
from typing import TYPE_CHECKING, TypeGuard

from pixelrail.schema.errors import InvalidMaskError

if TYPE_CHECKING:
    import numpy as np

RUN_LENGTH_MAGIC = b"run-length\n"  # starts an annotation that needs its image's size to decode
ROW_MAJOR_MARKER = b"rows\n"  # follows the magic
EMPTY_CELLS = ("", "-1")
MIN_UNNAMED_RUNS = 4
MAX_CHECKED_RUNS = 32
RUNS_PATTERN = re.compile(r"(?:[0-9]{1,10} +[0-9]{1,10}(?: +|\Z))++")


def is_run_length_column(cells: Sequence[str], *, is_named: bool) -> bool:
    """Class numbers and coordinates also look like runs, unless the column `is_named` as masks."""
    cells = [cell for cell in cells if cell not in EMPTY_CELLS]
    runs = (cell for cell in cells if RUNS_PATTERN.fullmatch(cell))
    return sum(is_named or _has_ordered_runs(cell) for cell in runs) > len(cells) / 2


def _has_ordered_runs(cell: str) -> bool:
    numbers = list(map(int, cell.split(maxsplit=2 * MAX_CHECKED_RUNS)[: 2 * MAX_CHECKED_RUNS]))
    runs = list(itertools.batched(numbers, 2))
    return len(runs) >= MIN_UNNAMED_RUNS and all(
        start + length <= next_start
        for (start, length), (next_start, _) in itertools.pairwise(runs)
    )


def pack_runs(layers: Iterable[tuple[int, str]]) -> bytes:
    """Return the annotation for one image's cells, each with the mask value of its pixels."""
    lines = (f"{value} {cell}\n" for value, cell in layers if cell not in EMPTY_CELLS)
    return RUN_LENGTH_MAGIC + "".join(sorted(lines)).encode()


def has_runs(annotation: object) -> TypeGuard[bytes]:
    """Return whether `annotation` is a result of `pack_runs` that is not empty."""
    is_packed = isinstance(annotation, bytes) and annotation.startswith(RUN_LENGTH_MAGIC)
    return is_packed and annotation != RUN_LENGTH_MAGIC


def mark_row_major(content: bytes) -> bytes:
    return RUN_LENGTH_MAGIC + ROW_MAJOR_MARKER + content.removeprefix(RUN_LENGTH_MAGIC)


def decode_runs(content: bytes, height: int, width: int) -> bytes:
    """Return the result of `pack_runs` as a PNG, and any other `content` unchanged."""
    if not content.startswith(RUN_LENGTH_MAGIC):
        return content
    import numpy as np
    from PIL import Image

    from pixelrail.data.codecs.conversion import encode_png

    content = content.removeprefix(RUN_LENGTH_MAGIC)
    mask = expand_runs(content.removeprefix(ROW_MAJOR_MARKER), height, width)
    mask = mask.reshape(height, width, order="C" if content.startswith(ROW_MAJOR_MARKER) else "F")
    return encode_png(Image.fromarray(np.ascontiguousarray(mask)))


def expand_runs(lines: bytes, height: int, width: int) -> "np.ndarray":
    """Return the flat uint8 mask for `lines`, each of which has a mask value and its runs."""
    import numpy as np

    mask = np.zeros(width * height, np.uint8)
    for line in lines.decode(errors="replace").splitlines():
        value, _, cell = line.partition(" ")
        if not RUNS_PATTERN.fullmatch(cell):
            raise InvalidMaskError("The run-length mask is not pairs of integers. Export it again.")
        numbers, end = list(map(int, cell.split())), 0
        for start, length in zip(numbers[::2], numbers[1::2], strict=True):
            if not end < start <= mask.size + 1 - length:
                raise InvalidMaskError(
                    f"The run-length pair `{start} {length}` is out of order or outside the "
                    f"{width}x{height} image. Starts must be absolute, 1-based and increasing."
                )
            pixels = mask[start - 1 : (end := start - 1 + length)]
            if ((pixels != 0) & (pixels != int(value))).any():
                raise InvalidMaskError(
                    "The run-length masks of two classes overlap. Give each pixel one class."
                )
            pixels[:] = int(value)
    return mask

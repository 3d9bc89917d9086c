"""Read, write and apply the EXIF orientation, the only tag that stripping keeps."""

import struct

import numpy as np
from PIL import Image

PREFIX = b"Exif\0\0"

_BYTE_ORDERS = {b"II*\0": "<", b"MM\0*": ">"}
_ORIENTATION_TAG = 0x0112
_SHORT = 3
_INTEGER_TYPES = {1: "B", _SHORT: "H", 4: "I"}
_TRANSPOSES = {
    2: Image.Transpose.FLIP_LEFT_RIGHT,
    3: Image.Transpose.ROTATE_180,
    4: Image.Transpose.FLIP_TOP_BOTTOM,
    5: Image.Transpose.TRANSPOSE,
    6: Image.Transpose.ROTATE_270,
    7: Image.Transpose.TRANSVERSE,
    8: Image.Transpose.ROTATE_90,
}


def read_orientation(block: bytes, default: int = 1) -> int:
    """Return 1 to 8, or `default` without the tag. As in viewers, an invalid value gives 1."""
    # Pillow's reader parses every tag and warns on corrupt ones, which is too costly in serving.
    tiff = block.removeprefix(PREFIX)
    endian = _BYTE_ORDERS.get(tiff[:4])
    if endian is None:
        return default
    try:
        (ifd_offset,) = struct.unpack_from(f"{endian}I", tiff, 4)
        (entry_count,) = struct.unpack_from(f"{endian}H", tiff, ifd_offset)
        for offset in range(ifd_offset + 2, ifd_offset + 2 + 12 * entry_count, 12):
            tag, type_id = struct.unpack_from(f"{endian}HH", tiff, offset)
            if tag == _ORIENTATION_TAG and type_id in _INTEGER_TYPES:
                (value,) = struct.unpack_from(endian + _INTEGER_TYPES[type_id], tiff, offset + 8)
                return value if value in _TRANSPOSES else 1
    except struct.error:
        pass
    return default


def encode_orientation(orientation: int) -> bytes:
    """Return an EXIF block with only the orientation tag, without `PREFIX`."""
    return b"MM\0*" + struct.pack(">IHHHIH2xI", 8, 1, _ORIENTATION_TAG, _SHORT, 1, orientation, 0)


def apply_orientation(image: Image.Image, orientation: int) -> Image.Image:
    """Transpose `image` from its stored orientation to its display orientation."""
    return image.transpose(_TRANSPOSES[orientation]) if orientation in _TRANSPOSES else image


def orient_array(samples: np.ndarray, orientation: int) -> np.ndarray:
    """Return a view of [height, width, ...] `samples` in display orientation."""
    samples = samples.swapaxes(0, 1) if orientation in (5, 6, 7, 8) else samples
    row_step, column_step = (-1 if flag else 1 for flag in get_mirrored_axes(orientation))
    return samples[::row_step, ::column_step]


def get_mirrored_axes(orientation: int) -> tuple[bool, bool]:
    """Return whether `orientation` reverses the rows and the columns, after any transpose."""
    return orientation in (3, 4, 7, 8), orientation in (2, 3, 6, 7)


def get_oriented_size(height: int, width: int, orientation: int) -> tuple[int, int]:
    return (width, height) if orientation >= 5 else (height, width)

"""Color spaces that a file declares without an ICC profile: PNG cICP and cHRM, and HEIF nclx."""

import re
from typing import NamedTuple

import numpy as np
from PIL import Image

from pixelrail.data.codecs import tone_mapping

# As in a cHRM chunk: the x and y of white, red, green and blue.
SRGB_CHROMATICITIES = (31270, 32900, 64000, 33000, 30000, 60000, 15000, 6000)
CHROMATICITY_SCALE = 100_000
CHROMATICITY_TOLERANCE = 1000
CONVERTED_TRANSFERS = (tone_mapping.LINEAR, *tone_mapping.HDR_TRANSFERS)
_NCLX_PATTERN = re.compile(rb"\0\0\0\x13colrnclx\0(.)\0(.)", re.S)
_BRADFORD_MATRIX = np.array(
    [[0.8951, 0.2664, -0.1614], [-0.7502, 1.7135, 0.0367], [0.0389, -0.0685, 1.0296]]
)


class ColorSpace(NamedTuple):
    """A color space other than sRGB, as the PNG chunk that declares it."""

    chunk_name: bytes
    body: bytes

    @property
    def has_transfer(self) -> bool:
        return self.chunk_name == b"cICP"

    def convert_to_srgb(self, image: Image.Image) -> Image.Image:
        """Convert an RGB image. HDR is tone-mapped like a video frame."""
        if self.has_transfer:
            transfer, matrix = self.body[1], tone_mapping.get_gamut_matrix(self.body[0])
        else:
            transfer, matrix = tone_mapping.SRGB, _compute_gamut_matrix(_read_values(self.body))
        codes = np.asarray(image).astype(np.uint16) << 8
        return Image.fromarray(tone_mapping.convert_to_srgb(codes, transfer, matrix))


def parse_code_points(primaries: int, transfer: int) -> ColorSpace | None:
    """Return None if the ITU-T H.273 code points are displayed as sRGB."""
    if primaries in tone_mapping.GAMUT_MATRICES or transfer in CONVERTED_TRANSFERS:
        primaries = tone_mapping.resolve_primaries(primaries, transfer)
        return ColorSpace(b"cICP", bytes([primaries, transfer, 0, 1]))  # full-range RGB
    return None


def parse_chromaticities(body: bytes) -> ColorSpace | None:
    """Return None if a cHRM chunk describes sRGB, or no color space at all."""
    if len(body) != 4 * len(SRGB_CHROMATICITIES):
        return None
    values = _read_values(body)
    if np.abs(values - SRGB_CHROMATICITIES).max() <= CHROMATICITY_TOLERANCE:
        return None
    white, *primaries = _to_xyz(values)
    # White must be a mix of all three primaries.
    weights, _, rank, _ = np.linalg.lstsq(np.transpose(primaries), white)
    is_valid = rank == 3 and weights.min() > 0 and (_BRADFORD_MATRIX @ white).min() > 0
    return ColorSpace(b"cHRM", body) if is_valid and white[1] else None


def read_nclx(content: bytes) -> ColorSpace | None:
    """Read a HEIC or AVIF file's first `colr` box, since Pillow does not expose an AVIF's."""
    match = _NCLX_PATTERN.search(content)
    return parse_code_points(ord(match[1]), ord(match[2])) if match else None


def read_image_info(image: Image.Image) -> ColorSpace | None:
    """Return what Pillow keeps of a loaded image's color space."""
    if nclx := image.info.get("nclx_profile"):
        return parse_code_points(nclx["color_primaries"], nclx["transfer_characteristics"])
    values = () if "srgb" in image.info else image.info.get("chromaticity", ())
    return parse_chromaticities(b"".join(round(v * CHROMATICITY_SCALE).to_bytes(4) for v in values))


def _read_values(body: bytes) -> np.ndarray:
    return np.frombuffer(body, ">u4").astype(int)


def _to_xyz(values: np.ndarray) -> np.ndarray:
    """Return the x, y and z of white and of each primary."""
    x, y = (values / CHROMATICITY_SCALE).reshape(4, 2).T
    return np.stack([x, y, 1 - x - y], 1)


def _compute_gamut_matrix(values: np.ndarray) -> np.ndarray:
    """Return the matrix to linear sRGB that maps white to white, by Bradford's adaptation."""

    def compute_cone_matrix(chromaticities: np.ndarray) -> np.ndarray:
        white, *primaries = _to_xyz(chromaticities) @ _BRADFORD_MATRIX.T
        columns = np.transpose(primaries)
        return columns * np.linalg.solve(columns, white) / white[:, None]

    srgb = compute_cone_matrix(np.array(SRGB_CHROMATICITIES))
    return np.linalg.solve(srgb, compute_cone_matrix(values)).astype(np.float32)

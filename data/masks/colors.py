"""Pack colors into integers, and resolve a mask's alpha channel."""

import numpy as np

from pixelrail.data.masks.regions import find_flat_pixels, find_isolated_values, list_values
from pixelrail.schema.config.sections import MaskValue
from pixelrail.schema.errors import AmbiguousMaskError

_WHITE = 0xFFFFFF


def pack_colors(rgb: np.ndarray) -> np.ndarray:
    """Pack [..., 3] RGB into 0xRRGGBB integers."""
    packed = rgb[..., 0].astype(np.int32)
    for channel in (1, 2):
        packed <<= 8
        packed |= rgb[..., channel]
    return packed


def encode_mask_value(value: MaskValue) -> int:
    return value if isinstance(value, int) else int.from_bytes(bytes(value))


def unpack_color(code: int) -> tuple[int, int, int]:
    red, green, blue = code.to_bytes(3)
    return red, green, blue


def flatten_alpha(rgb: np.ndarray, alpha: np.ndarray) -> np.ndarray:
    """Return [height, width, 3] RGB, with transparent pixels set to black."""
    colors = pack_colors(rgb)
    is_uniform = colors.min() == colors.max()
    if alpha.min() == alpha.max():
        # A constant alpha channel carries no information, and some writers leave it at zero.
        if alpha.max() == 0xFF or not is_uniform:
            return rgb
        if not alpha.max():
            return np.zeros_like(rgb)
    if (is_uniform and colors.max() == _WHITE) or not colors[alpha > 0].any():
        return np.broadcast_to(alpha[..., None], rgb.shape)  # the alpha channel is the mask

    # Each color has its own opacity, and its antialiased edge is thresholded at half of that.
    table = np.zeros(_WHITE + 1, np.uint8)  # zeroed pages use no memory until written
    np.maximum.at(table, colors.ravel(), alpha.ravel())
    opacities = table[colors]
    pairs = colors.astype(np.uint32) << 8 | alpha
    is_region = find_flat_pixels(pairs) | ((alpha == opacities) & (colors > 0) & (alpha > 0))
    if (is_blended := (alpha > 0) & (alpha < opacities)).any():
        is_region |= is_blended & np.isin(alpha, find_isolated_values(alpha, is_blended))
    _check_regions(list_values(pairs, is_region))
    return rgb * (alpha > opacities // 2)[..., None]


def _check_regions(pairs: np.ndarray) -> None:
    """Raise if flattening would merge two regions. `pairs` are distinct 0xRRGGBBAA values."""
    results = np.where(pairs & 0xFF, pairs >> 8, 0)
    codes, counts = np.unique(results, return_counts=True)
    if (counts > 1).any():
        first, second = pairs[results == codes[counts.argmax()]][:2]
        raise AmbiguousMaskError(
            f"The mask has regions of RGBA #{first:08x} and #{second:08x}, which would be one "
            "class. Export it without alpha, with one value or color per class."
        )

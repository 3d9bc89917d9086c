"""Convert HDR and wide-gamut pixels to sRGB, with the curves of ITU-R BT.2100 and BT.2390.

libswscale can convert these too, but as PyAV calls it, it clips every highlight above SDR white.
"""

import functools

import numpy as np

# The code points of ITU-T H.273, which FFmpeg uses too.
UNSPECIFIED, BT2020, DISPLAY_P3 = 2, 9, 12
LINEAR, SRGB, PQ, HLG = 8, 13, 16, 18
HDR_TRANSFERS = (PQ, HLG)
# From linear RGB in these primaries to linear sRGB.
GAMUT_MATRICES: dict[int, list[list[float]]] = {
    BT2020: [
        [1.6605, -0.5876, -0.0729],
        [-0.1246, 1.1329, -0.0083],
        [-0.0182, -0.1006, 1.1188],
    ],
    DISPLAY_P3: [
        [1.2249, -0.2249, 0],
        [-0.0421, 1.0421, 0],
        [-0.0196, -0.0786, 1.0982],
    ],
}
WHITE_NITS = 203  # the HDR reference white, which is 1 in linear light here
DEFAULT_PEAK_NITS = 1000  # of HLG's reference display, and of PQ video that states no peak
PQ_MAX_NITS = 10_000
PQ_M1, PQ_M2, PQ_C1, PQ_C2, PQ_C3 = 2610 / 16384, 2523 / 32, 107 / 128, 2413 / 128, 2392 / 128
HLG_A, HLG_B, HLG_C, HLG_GAMMA = 0.17883277, 0.28466892, 0.55991073, 1.2
BT2020_LUMINANCE = np.array([0.2627, 0.6780, 0.0593], np.float32)
MAX_CODE = 65535  # every lookup table has a 16-bit index
WHITE_CODE = 255 << 8  # in the 16-bit RGB that libswscale converts from YUV
STRIP_PIXELS = 32_768  # per step, so that the float arrays stay in the CPU cache


def resolve_primaries(primaries: int, transfer: int) -> int:
    """HDR without declared primaries has those of BT.2020."""
    return BT2020 if transfer in HDR_TRANSFERS and primaries == UNSPECIFIED else primaries


def get_gamut_matrix(primaries: int) -> np.ndarray:
    return np.array(GAMUT_MATRICES.get(primaries, np.eye(3)), np.float32)


def convert_to_srgb(
    rgb: np.ndarray, transfer: int, matrix: np.ndarray, peak_nits: int = DEFAULT_PEAK_NITS
) -> np.ndarray:
    """Convert [height, width, 3] uint16 to sRGB uint8. `peak_nits` of HDR becomes white."""
    result = np.empty(rgb.shape, np.uint8)
    row_count = max(1, STRIP_PIXELS // rgb.shape[1])
    for top in range(0, len(rgb), row_count):
        strip = rgb[top : top + row_count]
        light = _build_linear_table(transfer).take(strip.reshape(-1, 3).T)  # [3, pixels]
        if transfer == HLG:
            light *= (BT2020_LUMINANCE @ light) ** (HLG_GAMMA - 1) * DEFAULT_PEAK_NITS / WHITE_NITS
        light = matrix @ light
        if transfer in HDR_TRANSFERS:  # one gain for all channels preserves the hue
            brightest, peak = light.max(axis=0), peak_nits / WHITE_NITS
            light *= _build_gain_table(peak_nits).take(_quantize(brightest / peak))
            light /= np.maximum(brightest / peak, 1)
        result[top : top + row_count] = (
            _build_srgb_table().take(_quantize(light)).T.reshape(strip.shape)
        )
    return result


def _quantize(values: np.ndarray) -> np.ndarray:
    return (values.clip(0, 1) * MAX_CODE + 0.5).astype(np.uint16)


def _encode_pq(nits: np.ndarray | float) -> np.ndarray:
    power = np.power(nits / PQ_MAX_NITS, PQ_M1)
    return ((PQ_C1 + PQ_C2 * power) / (1 + PQ_C3 * power)) ** PQ_M2


def _decode_pq(signal: np.ndarray) -> np.ndarray:
    power = signal ** (1 / PQ_M2)
    return PQ_MAX_NITS * (np.maximum(power - PQ_C1, 0) / (PQ_C2 - PQ_C3 * power)) ** (1 / PQ_M1)


@functools.cache
def _build_linear_table(transfer: int) -> np.ndarray:
    signal = (np.arange(MAX_CODE + 1) / WHITE_CODE).clip(0, 1)
    if transfer == PQ:
        light = _decode_pq(signal) / WHITE_NITS
    elif transfer == HLG:
        light = np.where(
            signal <= 0.5, signal**2 / 3, (np.exp((signal - HLG_C) / HLG_A) + HLG_B) / 12
        )
    elif transfer == LINEAR:
        light = signal
    else:  # players send SDR values to an sRGB display unchanged
        light = np.where(signal <= 0.04045, signal / 12.92, ((signal + 0.055) / 1.055) ** 2.4)
    return light.astype(np.float32)


@functools.lru_cache(16)
def _build_gain_table(peak_nits: int) -> np.ndarray:
    """Return the gain from 0 to `peak_nits`: 1 up to a knee, then a Hermite spline to white."""
    nits = np.linspace(0, peak_nits, MAX_CODE + 1).clip(1e-3)
    peak = _encode_pq(peak_nits)
    signal, white = _encode_pq(nits) / peak, _encode_pq(WHITE_NITS) / peak
    knee = 1.5 * white - 0.5
    t = ((signal - knee) / (1 - knee)).clip(0)
    spline = knee + (t**3 - 2 * t**2 + t) * (1 - knee) + (3 * t**2 - 2 * t**3) * (white - knee)
    return (_decode_pq(np.where(signal < knee, signal, spline) * peak) / nits).astype(np.float32)


@functools.cache
def _build_srgb_table() -> np.ndarray:
    light = np.linspace(0, 1, MAX_CODE + 1)
    signal = np.where(light <= 0.0031308, 12.92 * light, 1.055 * light ** (1 / 2.4) - 0.055)
    return (255 * signal).round().astype(np.uint8)

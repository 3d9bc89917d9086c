"""Convert a decoded frame to the pixels that a player shows."""

import struct

import numpy as np
from av import FFmpegError, VideoFrame
from av.sidedata.sidedata import SideDataContainer
from av.video.reformatter import ColorPrimaries, Colorspace, ColorTrc, VideoReformatter
from av.video.stream import VideoStream
from PIL import Image

from pixelrail.data.codecs import exif, tone_mapping
from pixelrail.data.codecs.headers import check_pixel_count
from pixelrail.schema.config.sections import Limits
from pixelrail.schema.errors import UnsupportedFormatError

UNSPECIFIED_COLORSPACE = 2
MIN_HD_WIDTH, MAX_SD_HEIGHT = 1280, 576  # players assume BT.709 for untagged HD, else BT.601
# The EXIF orientation for the signs of a display matrix's a, b, c and d.
ORIENTATIONS = {
    (-1, 0, 0, 1): 2,
    (-1, 0, 0, -1): 3,
    (1, 0, 0, -1): 4,
    (0, 1, 1, 0): 5,
    (0, 1, -1, 0): 6,
    (0, -1, -1, 0): 7,
    (0, -1, 1, 0): 8,
}


class FrameConverter:
    """Converts the frames of one stream. Not thread-safe."""

    def __init__(self, stream: VideoStream, limits: Limits) -> None:
        self._pixel_aspect = float(stream.sample_aspect_ratio or 1)
        self._limits, self._reformatter = limits, VideoReformatter()

    def convert_frame(self, frame: VideoFrame) -> np.ndarray:
        """Return oriented sRGB [height, width, 3] uint8 with square pixels, for `Model.predict`.

        Raises:
            InvalidImageError: The result would exceed the limits, or the colors are unsupported.
        """
        width = round(frame.width * max(self._pixel_aspect, 1))
        height = round(frame.height / min(self._pixel_aspect, 1))
        check_pixel_count(height, width, self._limits)
        # `frame.side_data` creates a reference cycle, which keeps the frame until a collection.
        side_data = SideDataContainer(frame)  # type: ignore[call-arg]
        transfer = frame.color_trc
        primaries = tone_mapping.resolve_primaries(frame.color_primaries, transfer)
        is_srgb = not (
            transfer in tone_mapping.HDR_TRANSFERS or primaries in tone_mapping.GAMUT_MATRICES
        )
        try:
            rgb = self._reformatter.reformat(
                frame,
                width,
                height,
                "rgb24" if is_srgb else "rgb48le",
                src_colorspace=_infer_colorspace(frame, primaries),
                threads=1,
            ).to_ndarray()
        except (OSError, FFmpegError):  # YCgCo and ICtCp, for example
            raise UnsupportedFormatError(
                f"The video's colors ({frame.format.name}, matrix {frame.colorspace}) are "
                "unsupported. Export it as BT.709."
            ) from None
        if not is_srgb:
            peak_nits = _get_peak_nits(side_data, transfer)
            matrix = tone_mapping.get_gamut_matrix(primaries)
            rgb = tone_mapping.convert_to_srgb(rgb, transfer, matrix, peak_nits)
        if (orientation := _get_orientation(side_data)) == 1:
            return np.ascontiguousarray(rgb)
        return np.asarray(exif.apply_orientation(Image.fromarray(rgb), orientation))


def _infer_colorspace(frame: VideoFrame, primaries: int) -> Colorspace | None:
    """Return None if the frame states its own."""
    if frame.colorspace != UNSPECIFIED_COLORSPACE:
        return None
    if primaries == ColorPrimaries.BT2020:
        return Colorspace.BT2020
    is_hd = frame.width >= MIN_HD_WIDTH or frame.height > MAX_SD_HEIGHT
    return Colorspace.ITU709 if is_hd else Colorspace.ITU601


def _get_peak_nits(side_data: SideDataContainer, transfer: int) -> int:
    light_level = side_data.get("CONTENT_LIGHT_LEVEL") if transfer == ColorTrc.SMPTE2084 else None
    (peak_nits,) = struct.unpack_from("I", bytes(light_level)) if light_level else (0,)
    is_valid = tone_mapping.WHITE_NITS < peak_nits <= tone_mapping.PQ_MAX_NITS
    return peak_nits if is_valid else tone_mapping.DEFAULT_PEAK_NITS


def _get_orientation(side_data: SideDataContainer) -> int:
    """Return the display matrix as an EXIF orientation, to the nearest quarter turn."""
    if (matrix := side_data.get("DISPLAYMATRIX")) is None:
        return 1
    a, b, _, c, d = np.frombuffer(bytes(matrix), np.int32, 5).tolist()
    entries = (a, 0, 0, d) if abs(a) >= abs(b) else (0, b, c, 0)
    return ORIENTATIONS.get(tuple(np.sign(entries).tolist()), 1)

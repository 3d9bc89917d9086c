"""Strip metadata from a JPEG without changing its entropy-coded data."""

import io
import re
import struct
from collections.abc import Iterator

from PIL import JpegImagePlugin

from pixelrail.data.codecs import exif, hints
from pixelrail.data.codecs.headers import (
    MAX_CHUNK_COUNT,
    StrippedFile,
    check_pixel_count,
    make_corrupt_error,
    make_truncated_error,
    translate_decoder_errors,
)
from pixelrail.schema.config.sections import Limits
from pixelrail.schema.errors import InvalidImageError

XMP_PREFIX = b"http://ns.adobe.com/xap/1.0/\0"
ICC_PREFIX = b"ICC_PROFILE\0"  # followed by the segment's number and the segment count

_SOI, _EOI, _SOS = 0xD8, 0xD9, 0xDA  # start of image, end of image, start of scan
_JFIF, _EXIF, _ICC, _ADOBE = 0xE0, 0xE1, 0xE2, 0xEE  # XMP shares the marker of EXIF
_TABLE_MARKERS = {0xC4, 0xCC, 0xDB, 0xDD}  # Huffman, arithmetic, quantization, restart interval
_FRAME_MARKERS = set(range(0xC0, 0xD0)) - _TABLE_MARKERS
_SUPPORTED_FRAME_MARKERS = {0xC0, 0xC1, 0xC2, 0xC9, 0xCA}  # not lossless, not hierarchical
_RESTART_MARKERS = range(0xD0, 0xD8)
_PROGRESSIVE_MARKERS = {0xC2, 0xCA}
_ICC_SEGMENT_SIZE = 65_000
_MIN_COMPARED_SIZE = 1024
_MAX_SCAN_COUNT = 100  # even a scan of a few bytes costs a pass over the whole frame

# Stuffed zeros, restart markers and fill bytes belong to the scan.
_MARKER_PATTERN = re.compile(rb"\xff[^\x00\x01\xd0-\xd7\xff]")


def strip_metadata(content: bytes, limits: Limits) -> StrippedFile | None:
    """Return None for a JPEG that the graph cannot decode."""
    segments: list[bytes | memoryview] = []
    metadata: dict[int, bytes] = {}
    scan_headers, profile_parts = [], []
    frame, xmp, is_progressive = None, b"", False
    is_terminated = False
    for marker, body, segment in _iter_segments(content):
        is_terminated = marker == _EOI
        if marker in _FRAME_MARKERS:
            if frame:
                raise make_corrupt_error("it has two frame headers")
            frame = _parse_frame_header(body, limits)
            is_progressive = marker in _PROGRESSIVE_MARKERS
            if marker not in _SUPPORTED_FRAME_MARKERS:
                return None
        if marker == _SOS:
            scan_headers.append(body)
        if marker in _FRAME_MARKERS or marker in _TABLE_MARKERS or marker == _SOS:
            segments.append(segment)
        elif scan_headers:
            continue
        elif _affects_rendering(marker, body):
            metadata.setdefault(marker, body)
        elif marker == _ICC and body.startswith(ICC_PREFIX):
            profile_parts.append(body.removeprefix(ICC_PREFIX))
        elif marker == _EXIF and body.startswith(XMP_PREFIX):
            xmp = xmp or body
    if not frame or not scan_headers:
        raise make_corrupt_error("it has no image data")
    if len(scan_headers) > _MAX_SCAN_COUNT:
        raise make_corrupt_error(f"it has {len(scan_headers)} scans (limit: {_MAX_SCAN_COUNT})")

    height, width, component_ids = frame
    if is_progressive or len(scan_headers) > 1:  # the decoder then holds every coefficient
        check_pixel_count(height, width, limits)
    orientation = exif.read_orientation(metadata.get(_EXIF, b""))
    header = bytes([0xFF, _SOI]) + _encode_color_segment(component_ids, metadata)
    if orientation != 1:
        header += _encode_segment(_EXIF, exif.PREFIX + exif.encode_orientation(orientation))
    stripped = b"".join([header, *segments, bytes([0xFF, _EOI])])
    if not (is_terminated or _has_complete_scans(stripped[:-2], scan_headers, component_ids)):
        raise make_truncated_error()
    found = hints.RenderingHints(
        b"".join(part[2:] for part in sorted(profile_parts)),
        xmp_orientation=hints.read_xmp_orientation(xmp, metadata.get(_EXIF, b"")),
    )
    return StrippedFile(stripped, height, width, orientation, found, len(component_ids) == 4)


def read_frame_size(content: bytes) -> tuple[int, int]:
    """Return the height and width that a decoder would allocate."""
    frames = (body for marker, body, _ in _iter_segments(content) if marker in _FRAME_MARKERS)
    body = next(frames, b"")
    return int.from_bytes(body[1:3]), int.from_bytes(body[3:5])


def embed_hints(stripped: StrippedFile) -> bytes:
    content, profile = memoryview(stripped.content), stripped.hints.profile
    starts = range(0, len(profile), _ICC_SEGMENT_SIZE)
    segments = [
        _encode_segment(
            _ICC, ICC_PREFIX + bytes([number, len(starts)]) + profile[start:][:_ICC_SEGMENT_SIZE]
        )
        for number, start in enumerate(starts, 1)
    ]
    if (orientation := stripped.hints.xmp_orientation) != 1:
        packet = hints.encode_xmp_orientation(orientation)
        segments.append(_encode_segment(_EXIF, XMP_PREFIX + packet))
    header_end = 4 + int.from_bytes(content[4:6])  # JFIF must be the first segment
    return b"".join([content[:header_end], *segments, content[header_end:]])


def _has_complete_scans(content: bytes, scan_headers: list[bytes], component_ids: bytes) -> bool:
    """Return whether a file without an EOI marker codes every coefficient of every block."""
    coded = {
        (component, coefficient)
        for header in scan_headers
        if len(header) > 3 and header[-1] % 16 == 0  # the scan reaches the lowest bit
        for component in header[1:-3:2]
        for coefficient in range(header[-3], header[-2] + 1)
    }
    is_zero_filled = content.endswith(bytes(16))  # as an interrupted download leaves it
    if is_zero_filled or len(coded) < 64 * len(component_ids):
        return False

    def decode(noise: bytes) -> bytes:
        padding = b"".join(noise + bytes([0xFF, marker]) for marker in (*_RESTART_MARKERS, _EOI))
        with translate_decoder_errors("JPEG"):
            image = JpegImagePlugin.JpegImageFile(io.BytesIO(content + padding))
            image.draft(None, (_MIN_COMPARED_SIZE, _MIN_COMPARED_SIZE))
            return image.tobytes()

    # libjpeg fills in missing data silently, but only an incomplete scan reads what follows it.
    return len({decode(bytes([value]) * 512) for value in (0x00, 0x6D, 0xDB)}) == 1


def _iter_segments(content: bytes) -> Iterator[tuple[int, bytes, memoryview]]:
    """Yield each segment's marker, body and raw bytes, which include a scan's coded data.

    The last marker is EOI, unless the file ends inside a scan.
    """
    view = memoryview(content)
    match = _MARKER_PATTERN.search(content, 2)
    for _ in range(MAX_CHUNK_COUNT):
        if not match:
            raise make_truncated_error()
        start, marker = match.start(), match[0][1]
        if marker == _EOI:
            yield marker, b"", view[:0]
            return
        end = start + 2 + int.from_bytes(content[start + 2 : start + 4])
        if end > len(content):
            raise make_truncated_error()
        if marker == _SOI:
            raise make_corrupt_error("a second SOI marker precedes the EOI marker")
        body = content[start + 4 : end]
        match = _MARKER_PATTERN.search(content, end)
        if marker == _SOS and not match:
            yield marker, body, view[start : len(content) - content.endswith(b"\xff")]
            return
        yield marker, body, view[start : match.start() if match and marker == _SOS else end]
    raise make_corrupt_error(f"it has over {MAX_CHUNK_COUNT:,} segments")


def _parse_frame_header(body: bytes, limits: Limits) -> tuple[int, int, bytes]:
    """Return the height, width and component ids."""
    if len(body) < 6:
        raise make_corrupt_error("its frame header is too short")
    bit_depth, height, width, component_count = struct.unpack_from(">BHHB", body)
    check_pixel_count(height, width, limits, is_scalable=True)
    if bit_depth != 8:
        raise InvalidImageError(f"{bit_depth}-bit JPEG is not supported. Use 8-bit JPEG or PNG.")
    if component_count not in (1, 3, 4) or len(body) != 6 + 3 * component_count:
        raise make_corrupt_error("its frame header describes no grayscale, color or CMYK image")
    return height, width, body[6::3]


def _affects_rendering(marker: int, body: bytes) -> bool:
    """Return whether the segment affects the displayed image. The minimum lengths are libjpeg's."""
    return (
        (marker == _EXIF and body.startswith(exif.PREFIX))
        or (marker == _JFIF and body.startswith(b"JFIF\0") and len(body) >= 14)
        or (marker == _ADOBE and body.startswith(b"Adobe") and len(body) >= 12)
    )


def _encode_color_segment(component_ids: bytes, metadata: dict[int, bytes]) -> bytes:
    """Encode the color space that libjpeg would infer in canonical form, for stable image ids."""
    transform = metadata[_ADOBE][11] if _ADOBE in metadata else None
    if len(component_ids) == 4:
        # Added even if the source has none: TensorFlow treats CMYK as inverted only with an Adobe
        # segment, whereas Pillow always does.
        return _encode_adobe_segment(2 if transform else 0)
    is_rgb = component_ids == b"RGB" if transform is None else transform == 0
    if len(component_ids) == 3 and is_rgb and _JFIF not in metadata:
        return _encode_adobe_segment(0)
    return _encode_segment(_JFIF, b"JFIF\0" + struct.pack(">BBBHHBB", 1, 1, 0, 1, 1, 0, 0))


def _encode_adobe_segment(transform: int) -> bytes:
    return _encode_segment(_ADOBE, b"Adobe" + struct.pack(">HHHB", 100, 0, 0, transform))


def _encode_segment(marker: int, body: bytes) -> bytes:
    return struct.pack(">BBH", 0xFF, marker, len(body) + 2) + body

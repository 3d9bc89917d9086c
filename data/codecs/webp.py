"""Strip metadata from a still WebP without changing its bitstream."""

import struct
from collections.abc import Iterator

from pixelrail.data.codecs import exif, hints
from pixelrail.data.codecs.headers import (
    MAX_CHUNK_COUNT,
    StrippedFile,
    check_pixel_count,
    make_corrupt_error,
    make_truncated_error,
)
from pixelrail.schema.config.sections import Limits

_LOSSY, _LOSSLESS = b"VP8 ", b"VP8L"
_ANIMATED, _HAS_ALPHA = 0x02, 0x10
_CHUNK_FLAGS = {b"XMP ": 0x04, b"EXIF": 0x08, b"ALPH": _HAS_ALPHA, b"ICCP": 0x20}
_SIZE_MASK = 0x3FFF


def strip_metadata(content: bytes, limits: Limits) -> StrippedFile | None:
    """Return None for an animation, because the graph's decoder aborts the process on one."""
    chunks: dict[bytes, bytes] = {}
    for name, body in _iter_chunks(content):
        chunks.setdefault(name, body)
    vp8x = chunks.get(b"VP8X", b"")
    flags = int.from_bytes(vp8x[:1])
    if flags & _ANIMATED:
        # Pillow allocates the canvas as it opens the file.
        width, height = (int.from_bytes(vp8x[i : i + 3], "little") + 1 for i in (4, 7))
        check_pixel_count(height, width, limits)
        return None

    codec = _LOSSLESS if _LOSSLESS in chunks else _LOSSY
    height, width, _ = _parse_frame_header(codec, chunks.get(codec, b""))
    check_pixel_count(height, width, limits)
    exif_block = chunks.get(b"EXIF", b"")
    orientation = exif.read_orientation(exif_block)

    kept = {codec: chunks[codec]}
    if codec == _LOSSY and flags & _HAS_ALPHA and b"ALPH" in chunks:
        kept = {b"ALPH": chunks[b"ALPH"]} | kept
    if orientation != 1:
        kept[b"EXIF"] = exif.encode_orientation(orientation)
    xmp_orientation = hints.read_xmp_orientation(chunks.get(b"XMP ", b""), exif_block)
    found = hints.RenderingHints(chunks.get(b"ICCP", b""), None, xmp_orientation)
    return StrippedFile(_encode_file(kept), height, width, orientation, found)


def embed_hints(stripped: StrippedFile) -> bytes:
    chunks = {b"ICCP": stripped.hints.profile} if stripped.hints.profile else {}
    chunks |= {name: body for name, body in _iter_chunks(stripped.content) if name != b"VP8X"}
    if stripped.hints.xmp_orientation != 1:
        chunks[b"XMP "] = hints.encode_xmp_orientation(stripped.hints.xmp_orientation)
    return _encode_file(chunks)


def is_lossy(content: bytes) -> bool:
    return any(name == _LOSSY for name, _ in _iter_chunks(content))


def _iter_chunks(content: bytes) -> Iterator[tuple[bytes, bytes]]:
    file_end = 8 + int.from_bytes(content[4:8], "little")
    if file_end > len(content):
        raise make_truncated_error()
    start = 12
    for _ in range(MAX_CHUNK_COUNT):
        if start + 8 > file_end:
            return
        name, length = struct.unpack_from("<4sI", content, start)
        end = start + 8 + length
        if end > file_end:
            raise make_corrupt_error("a chunk extends past the end of the file")
        yield name, content[start + 8 : end]
        start = end + length % 2
    raise make_corrupt_error(f"it has over {MAX_CHUNK_COUNT:,} chunks")


def _parse_frame_header(codec: bytes, body: bytes) -> tuple[int, int, bool]:
    """Return the height, the width and whether the bitstream has its own alpha channel."""
    if codec == _LOSSLESS and len(body) >= 5 and body[0] == 0x2F:
        bits = int.from_bytes(body[1:5], "little")
        return (bits >> 14 & _SIZE_MASK) + 1, (bits & _SIZE_MASK) + 1, bool(bits >> 28 & 1)
    if codec == _LOSSY and len(body) >= 10 and body[3:6] == b"\x9d\x01\x2a":
        width, height = struct.unpack_from("<HH", body, 6)
        return height & _SIZE_MASK, width & _SIZE_MASK, False
    raise make_corrupt_error("it has no image data")


def _encode_file(chunks: dict[bytes, bytes]) -> bytes:
    """Encode a still image's chunks, after a VP8X chunk if there are several."""
    if len(chunks) > 1:
        codec = _LOSSLESS if _LOSSLESS in chunks else _LOSSY
        height, width, has_alpha = _parse_frame_header(codec, chunks[codec])
        flags = _HAS_ALPHA * has_alpha | sum(_CHUNK_FLAGS.get(name, 0) for name in chunks)
        canvas = b"".join((side - 1).to_bytes(3, "little") for side in (width, height))
        chunks = {b"VP8X": struct.pack("<I", flags) + canvas} | chunks
    parts = (_encode_chunk(name, body) for name, body in chunks.items())
    return _encode_chunk(b"RIFF", b"".join([b"WEBP", *parts]))


def _encode_chunk(name: bytes, body: bytes) -> bytes:
    return b"".join([name, struct.pack("<I", len(body)), body, bytes(len(body) % 2)])

"""Replace each video row of a data source by a row per selected frame.

A source lists a video as one row, so its fingerprint needs only the file's digest and no decoding.
"""

import io
import posixpath
import re
import zipfile
from collections.abc import Iterable, Iterator
from dataclasses import replace
from importlib import metadata
from typing import NamedTuple

from pixelrail.data.annotations.boxes import BOXES
from pixelrail.data.audit.findings import FindingCollector
from pixelrail.data.audit.inspection import ImageMetadata, RowLocation
from pixelrail.data.sources.file_digests import hash_file
from pixelrail.data.sources.source import ListedSource, Source
from pixelrail.data.storage.store import ShardStore
from pixelrail.data.targets import TargetFormat
from pixelrail.data.video.files import is_video, require_video_extra
from pixelrail.runtime.formatting import format_count
from pixelrail.schema.config.sections import Config
from pixelrail.schema.errors import InvalidImageError
from pixelrail.schema.records.dataset import Row

TIME_SEPARATOR = "#t="  # a frame is named by a media fragment: `clip.mp4#t=1.2`


class FrameName(NamedTuple):
    video: str
    time: float  # in seconds


def parse_frame_name(name: str) -> FrameName | None:
    """Return None unless `name` is that of a frame from `read_image_rows`."""
    video, _, time = name.rpartition(TIME_SEPARATOR)
    is_frame = is_video(video) and re.fullmatch(r"-?\d+(\.\d+)?", time)
    return FrameName(video, float(time)) if is_frame else None


def read_image_rows(
    source: Source, config: Config, cache: ShardStore | None = None
) -> Iterator[Row]:
    """Yield the rows of `source`, with frames in place of videos. A video is one group."""
    listed_rows = source.listed_rows if isinstance(source, ListedSource) else ()
    # The still image of a Live Photo, or a poster frame, has the stem of its video.
    groups = {_get_stem(row): row.group or row.name for row in listed_rows if _is_video_row(row)}
    for row in source.read_rows():
        if groups and not row.group and _get_stem(row) in groups:
            row = replace(row, group=groups[_get_stem(row)])
        if not _is_video_row(row):
            yield row
            continue
        try:
            _require_frame_label(row, source.targets)
            frames = _extract_cached(str(row.image), config, cache)
        except InvalidImageError as error:
            yield replace(row, error=error)
            continue
        for time, content in frames.items():
            name = f"{row.name}{TIME_SEPARATOR}{time}"
            yield replace(row, name=name, image=content, group=row.group or row.name)


def count_image_rows(source: Source) -> int | None:
    """Return how many rows `read_image_rows` yields, or None if that requires reading them."""
    has_videos = isinstance(source, ListedSource) and any(map(_is_video_row, source.listed_rows))
    return None if has_videos else source.row_count


def report_videos(images: Iterable[ImageMetadata], findings: FindingCollector) -> None:
    """Add one finding that names the videos from which any of `images` were extracted."""
    if names := [frame.video for image in images if (frame := parse_frame_name(image.name))]:
        videos = [RowLocation(name, None) for name in sorted(set(names))]
        message = (
            f"{format_count(len(names), 'distinct frame')} of {format_count(len(videos), 'video')} "
            "are used, at most data.frames_per_video of each. A video's frames share a split."
        )
        findings.add_finding("video", message, *videos)


def _is_video_row(row: Row) -> bool:
    return (
        isinstance(row.image, str)
        and is_video(row.image)
        and bool(row.annotation)
        and not row.error
    )


def _require_frame_label(row: Row, targets: TargetFormat) -> None:
    if targets.annotation_name == BOXES or targets.list_annotation_files(str(row.annotation)):
        raise InvalidImageError(
            "A mask or a box cannot apply to a whole video. Extract its frames, and annotate each."
        )


def _get_stem(row: Row) -> str:
    return posixpath.splitext(row.name)[0]


def _extract_cached(path: str, config: Config, cache: ShardStore | None) -> dict[str, bytes]:
    require_video_extra(path)
    limits, max_count = config.limits, config.data.frames_per_video
    digest = hash_file(path, cache) if cache else None
    key = f"video {digest} {max_count} {limits!r} {metadata.version('av')}"
    if cache and (cached := cache.get(key)):
        with zipfile.ZipFile(io.BytesIO(cached)) as archive:
            return {time: archive.read(time) for time in archive.namelist()}

    from pixelrail.data.video.thinning import extract_distinct_frames

    extracted = extract_distinct_frames(path, limits, max_count)
    frames = {str(round(time, 3)): content for time, content in extracted.items()}
    if cache and hash_file(path, cache) == digest:  # the file may still be being written
        with zipfile.ZipFile(buffer := io.BytesIO(), "w") as archive:
            for time, content in frames.items():
                archive.writestr(time, content)
        cache.put(key, buffer.getvalue())
    return frames

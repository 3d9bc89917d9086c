"""Select a bounded number of distinct frames of a video, as training images."""

import io

import numpy as np
from av.video.reformatter import VideoReformatter
from PIL import Image

from pixelrail.data.video.conversion import FrameConverter
from pixelrail.data.video.reader import decode_frames, open_video
from pixelrail.data.video.sampling import FrameSampler
from pixelrail.schema.config.sections import Limits

CANDIDATE_FPS = 5
THUMBNAIL_SIZE = 32
MIN_DIFFERENCE = (
    16  # of 255, in any thumbnail pixel, so that a small object counts but noise does not
)
MIN_KEYFRAMES_PER_FRAME = 4  # with this many to choose from, the other frames are not decoded
JPEG_QUALITY = 95


def extract_distinct_frames(path: str, limits: Limits, max_count: int) -> dict[float, bytes]:
    """Return up to `max_count` JPEG files by time, spread evenly over the distinct frames.

    Raises:
        InvalidImageError: Any part of the video is unusable.
    """
    files: dict[float, bytes] = {}
    thumbnails: dict[float, np.ndarray] = {}  # of `files`
    previous: list[np.ndarray] = []  # the last distinct frame's thumbnail
    distinct_count, stride = 0, 1
    with open_video(path, limits) as (container, stream):
        keyframe_count = sum(entry.is_keyframe for entry in stream.index_entries)
        if keyframe_count >= MIN_KEYFRAMES_PER_FRAME * max_count:
            stream.codec_context.skip_frame = "NONKEY"
        converter, sampler = FrameConverter(stream, limits), FrameSampler(CANDIDATE_FPS)
        reformatter = VideoReformatter()
        for _, time, frame in decode_frames(container, stream):
            if not sampler.select_frame(time):
                continue
            small = reformatter.reformat(
                frame, THUMBNAIL_SIZE, THUMBNAIL_SIZE, "rgb24", interpolation="AREA", threads=1
            )
            thumbnail = small.to_ndarray().astype(np.int16)
            others = (*previous, *thumbnails.values())
            if any(np.abs(thumbnail - other).max() < MIN_DIFFERENCE for other in others):
                continue
            if distinct_count % stride == 0:
                files[time] = _encode_jpeg(converter.convert_frame(frame))
                thumbnails[time] = thumbnail
            previous, distinct_count = [thumbnail], distinct_count + 1
            if len(files) == 2 * max_count:  # the total is unknown, so halve the rate as it grows
                stride *= 2
                for dropped_time in list(files)[1::2]:
                    del files[dropped_time], thumbnails[dropped_time]
    times, count = list(files), min(len(files), max_count)
    indices = ((2 * index + 1) * len(times) // (2 * count) for index in range(count))
    return {times[index]: files[times[index]] for index in indices}


def _encode_jpeg(pixels: np.ndarray) -> bytes:
    file = io.BytesIO()
    Image.fromarray(pixels).save(file, "JPEG", quality=JPEG_QUALITY, subsampling="4:4:4")
    return file.getvalue()

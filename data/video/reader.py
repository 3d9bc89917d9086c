"""Open and decode a video file. No other code decides whether a video is usable."""

import contextlib
import math
from collections.abc import Iterator

import av
from av.container import InputContainer
from av.stream import Disposition
from av.video.stream import VideoStream

from pixelrail.data.codecs.headers import check_pixel_count
from pixelrail.data.images.validation import locate_file
from pixelrail.data.video.conversion import FrameConverter
from pixelrail.data.video.files import Frame
from pixelrail.data.video.sampling import FrameSampler
from pixelrail.schema.config.sections import Limits
from pixelrail.schema.errors import InvalidImageError, UnsupportedFormatError

# FFmpeg selects a demuxer by content, and those for playlists and scripts open other files or URLs.
FILE_OPTIONS = {
    "format_whitelist": "mov,matroska,avi,asf,flv,ogg,mpeg,mpegts,mpegvideo,mxf",
    "protocol_whitelist": "none",
}
MAX_DECODER_PIXELS = 2**31 - 1
DURATION_TOLERANCE = 0.5  # seconds that a complete file may be shorter than its header states
MAX_TIMESTAMP_JITTER = 0.5  # seconds
REMEDY = "Restore the file, or export it again."


@contextlib.contextmanager
def open_video(path: str, limits: Limits) -> Iterator[tuple[InputContainer, VideoStream]]:
    """Open a local or remote file and its main video stream, or raise `InvalidImageError`."""
    options = FILE_OPTIONS | _get_decoder_options(limits)
    with contextlib.ExitStack() as stack:
        with locate_file(path) as (location, byte_count):
            if not byte_count:
                raise InvalidImageError(f"The file is empty. {REMEDY}")
            file = stack.enter_context(location.open("rb"))
        try:
            container = stack.enter_context(av.open(file, "r", options=options))
        except av.FFmpegError:
            raise InvalidImageError(
                f"The file is truncated, corrupt or not a video. {REMEDY}"
            ) from None
        stream = container.streams.best("video")
        if not isinstance(stream, VideoStream) or stream.disposition & Disposition.attached_pic:
            raise InvalidImageError("The file has no video stream. Remove it.")
        configure_decoder(stream, limits)
        yield container, stream


def configure_decoder(stream: VideoStream, limits: Limits) -> None:
    """Limit the frame size. Raise `InvalidImageError` for an unsupported codec or size."""
    if stream.codec_context is None:
        raise UnsupportedFormatError("The video's codec is unsupported. Convert it to H.264.")
    if stream.width and stream.height:
        check_pixel_count(stream.height, stream.width, limits)
    stream.codec_context.options.update(_get_decoder_options(limits))  # the size can change later


def _get_decoder_options(limits: Limits) -> dict[str, str]:
    max_pixels = min(limits.megapixels, limits.decoded_megapixels) * 1e6
    return {"max_pixels": str(int(min(max_pixels, MAX_DECODER_PIXELS)))}


def read_frames(path: str, limits: Limits, fps: float | None = None) -> Iterator[Frame]:
    """Yield at most `fps` frames per second of video, by default every frame.

    Raises:
        InvalidImageError: After the intact frames, if the file is truncated or corrupt.
    """
    with open_video(path, limits) as (container, stream):
        converter, sampler = FrameConverter(stream, limits), FrameSampler(fps)
        for index, time, frame in decode_frames(container, stream):
            if sampler.select_frame(time):
                yield Frame(index, time, converter.convert_frame(frame))


def decode_frames(
    container: InputContainer, stream: VideoStream
) -> Iterator[tuple[int, float, av.VideoFrame]]:
    """Yield each intact frame with its index and time. Then raise as `read_frames` does."""
    stream.thread_type = "AUTO"
    origin, frame_duration = None, 1 / float(stream.guessed_rate or 1)
    index, time, error_time, is_damaged = -1, 0.0, None, False
    for frame in _decode_packets(container, stream):
        if frame is None and index < 0:  # a recording may start between keyframes
            continue
        index += 1
        previous_time, time = time, (time + frame_duration if index else 0.0)
        if frame is not None and frame.best_effort_timestamp is not None and stream.time_base:
            timestamp = float(frame.best_effort_timestamp * stream.time_base)
            # Timestamps restart where recordings were concatenated.
            if origin is None or timestamp - origin < previous_time - MAX_TIMESTAMP_JITTER:
                origin = timestamp - time
            time = max(timestamp - origin, previous_time)
        if frame is None or frame.is_corrupt:
            is_damaged = True  # until the next keyframe
            error_time = time if error_time is None else error_time
        elif frame.key_frame or not is_damaged:
            is_damaged = False
            yield index, round(time, 6), frame
    if error_time is not None:
        raise InvalidImageError(
            f"The video is truncated or corrupt at {error_time:.1f} s. {REMEDY}"
        )
    if index < 0:
        raise InvalidImageError(
            "No frame can be decoded: the video is corrupt, or its frames exceed "
            f"limits.decoded_megapixels. {REMEDY}"
        )


def _decode_packets(
    container: InputContainer, stream: VideoStream
) -> Iterator[av.VideoFrame | None]:
    """Yield the frames in display order, and None where data is corrupt or missing."""
    for packet in demux_packets(container, stream):
        try:
            yield from [None] if packet is None else stream.decode(packet)
        except av.FFmpegError:
            yield None


def demux_packets(container: InputContainer, stream: VideoStream) -> Iterator[av.Packet | None]:
    """Yield the stream's packets up to the empty one that flushes, then None if it is truncated."""
    end_time, is_truncated = 0.0, False
    try:
        for packet in container.demux():  # every stream, because the audio may be the longest
            if packet.size:
                is_truncated = packet.is_corrupt
            if packet.pts is not None and packet.time_base:
                packet_end = (packet.pts + (packet.duration or 0)) * packet.time_base
                end_time = max(end_time, float(packet_end))
            if packet.stream is stream:
                yield packet
    except av.FFmpegError:
        is_truncated = True
    if container.duration and container.duration_estimation_method == "stream":
        tolerance = DURATION_TOLERANCE + 1 / float(stream.average_rate or 1)
        is_truncated |= end_time + tolerance < container.duration / av.time_base
    if is_truncated:
        yield None


def estimate_frame_count(path: str, limits: Limits, fps: float | None) -> int:
    """Return about how many frames `read_frames` yields, from the header. An error counts as 1."""
    try:
        with open_video(path, limits) as (container, stream):
            duration = (container.duration or 0) / av.time_base
            count = stream.frames or duration * float(stream.guessed_rate or 1)
    except InvalidImageError:
        return 1
    return max(1, math.ceil(min(count, duration * fps) if fps else count))

"""Encode sRGB images as an H.264 MP4 that browsers and players show with the same colors."""

import contextlib
from collections.abc import Callable, Iterator
from fractions import Fraction
from typing import BinaryIO

import av
from av.video.reformatter import ColorPrimaries, ColorRange, Colorspace, ColorTrc
from PIL import Image

TICKS_PER_SECOND = 90_000
ENCODER_OPTIONS = {"crf": "20", "preset": "veryfast", "tune": "zerolatency"}  # buffers no frames

type FrameWriter = Callable[[Image.Image, float], None]


@contextlib.contextmanager
def open_video_writer(file: BinaryIO, comment: str) -> Iterator[FrameWriter]:
    """Yield a function that appends an image at a time in seconds. The first sets the size."""
    with av.open(file, "w", format="mp4") as container:
        container.metadata["comment"] = comment
        stream = container.add_stream("libx264", options=ENCODER_OPTIONS)
        codec = stream.codec_context
        codec.time_base = time_base = Fraction(1, TICKS_PER_SECOND)
        codec.pix_fmt, codec.color_range = "yuv420p", ColorRange.MPEG
        codec.colorspace, codec.color_primaries = Colorspace.ITU709, ColorPrimaries.BT709
        codec.color_trc = ColorTrc.BT709
        previous_pts: int | None = None

        def write_frame(image: Image.Image, time: float) -> None:
            nonlocal previous_pts
            if previous_pts is None:  # 4:2:0 chroma needs an even size
                codec.width, codec.height = (size + size % 2 for size in image.size)
            frame = av.VideoFrame.from_image(image).reformat(
                codec.width,
                codec.height,
                codec.pix_fmt,
                dst_colorspace=Colorspace.ITU709,
                dst_color_range=ColorRange.MPEG,
            )
            pts = round(time * TICKS_PER_SECOND)
            # The muxer needs only the last frame's duration, which repeats the interval before it.
            duration = TICKS_PER_SECOND if previous_pts is None else max(pts - previous_pts, 1)
            frame.pts = previous_pts = pts if previous_pts is None else previous_pts + duration
            frame.time_base = time_base
            for packet in stream.encode(frame):
                packet.duration = duration
                container.mux(packet)

        yield write_frame
        container.mux(stream.encode())

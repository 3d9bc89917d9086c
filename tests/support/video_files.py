"""Write small videos with known pixels, timestamps and metadata."""

from fractions import Fraction

import av
import numpy as np

LOCATION = "+48.8577+002.2950/"


def make_frames(count, seed=0, height=48, width=64):
    """Return distinct images of 16-pixel blocks, which compress with little error."""
    blocks = np.random.default_rng(seed).integers(0, 256, (count, height // 16, width // 16, 3))
    return list(blocks.astype(np.uint8).repeat(16, axis=1).repeat(16, axis=2))


def make_yuv_frame(y, u, v, bits=8, height=16, width=16):
    """Return a frame of one color."""
    planes = np.empty((3, height, width), np.uint8 if bits == 8 else np.uint16)
    planes[:] = np.array([y, u, v]).round()[:, None, None]
    frame = av.VideoFrame(width, height, "yuv444p" if bits == 8 else f"yuv444p{bits}le")
    for plane, samples in zip(frame.planes, planes, strict=True):
        np.frombuffer(plane, samples.dtype).reshape(height, -1)[:, :width] = samples
    return frame


def write_video(
    path,
    frames,
    fps=10,
    *,
    times=None,
    codec="libx264rgb",
    pixel_format="rgb24",
    rotation=None,
    container_options=None,
    **codec_attributes,
):
    """Write arrays or PyAV frames losslessly, with a location tag, and return the path as text.

    `rotation` holds the arguments of `set_display_rotation`.
    """
    path.parent.mkdir(parents=True, exist_ok=True)
    frames = [av.VideoFrame.from_ndarray(f) if isinstance(f, np.ndarray) else f for f in frames]
    with av.open(path, "w", container_options=container_options) as container:
        container.metadata["location"] = LOCATION
        options = {"qp": "0", "preset": "ultrafast"} if "264" in codec else {}
        stream = container.add_stream(codec, fps, options)
        stream.width, stream.height = frames[0].width, frames[0].height
        stream.pix_fmt = pixel_format
        time_base = Fraction(1, 1000 if times else fps)
        stream.codec_context.time_base = time_base
        for name, value in codec_attributes.items():
            setattr(stream.codec_context, name, value)
        if rotation:
            stream.set_display_rotation(**rotation)
        for index, frame in enumerate(frames):
            frame.pts, frame.time_base = round(times[index] * 1000) if times else index, time_base
            container.mux(stream.encode(frame))
        container.mux(stream.encode())
    return str(path)

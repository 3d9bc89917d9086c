"""Frame selection by time, and the errors for unusable video files."""

import gc
import os
import socket
from pathlib import Path

import av
import numpy as np
import pytest
from video_files import make_frames, make_yuv_frame, write_video

from pixelrail.data.video.files import read_frames_or_error
from pixelrail.data.video.reader import read_frames
from pixelrail.schema.config.sections import Limits
from pixelrail.schema.errors import ImageTooLargeError, InvalidImageError, UsageError

FAST_START = {"movflags": "faststart"}
YUV = {"codec": "libx264", "pixel_format": "yuv420p"}


def list_frames(path, fps=None, **limits):
    return list(read_frames(str(path), Limits(**limits), fps))


@pytest.mark.parametrize("name", ["a.mp4", "a.mkv", "a.avi", "a.ts", "a.flv", "http:%d é.MOV"])
def test_read_frames_yields_every_frame_of_each_container(tmp_path, name):
    frames = list_frames(write_video(tmp_path / name, make_frames(12), **YUV))
    assert [frame.index for frame in frames] == list(range(12))
    assert [frame.time for frame in frames] == pytest.approx(np.arange(12) / 10)


@pytest.mark.parametrize(("fps", "step"), [(5, 6), (30, 1), (100, 1), (0.5, 60)])
def test_read_frames_samples_rounded_timestamps_evenly(tmp_path, fps, step):
    path = write_video(tmp_path / "a.mkv", make_frames(70), 30)
    assert [frame.index for frame in list_frames(path, fps)] == list(range(0, 70, step))


def test_read_frames_samples_variable_frame_rate_by_time(tmp_path):
    times, images = [0, 0.1, 0.2, 0.3, 0.6, 3.2, 3.3, 3.5], make_frames(8)
    frames = list_frames(write_video(tmp_path / "a.mp4", images, times=times), 2)
    assert [frame[:2] for frame in frames] == [(0, 0), (4, 0.6), (5, 3.2), (7, 3.5)]
    assert all(np.array_equal(frame.pixels, images[frame.index]) for frame in frames)


@pytest.mark.parametrize("fps", [0, -1, float("nan"), float("inf")])
def test_read_frames_rejects_invalid_fps(tmp_path, fps):
    with pytest.raises(UsageError, match="fps must be above 0"):
        list_frames(write_video(tmp_path / "a.mp4", make_frames(1)), fps)


@pytest.mark.parametrize("name", ["a.mp4", "a.mkv", "a.avi"])
def test_read_frames_reports_truncation_after_intact_frames(tmp_path, name):
    images, options = make_frames(60), FAST_START if name == "a.mp4" else None
    path = write_video(tmp_path / name, images, container_options=options)
    os.truncate(path, os.path.getsize(path) * 2 // 3)
    *frames, error = read_frames_or_error(path, Limits(), None)
    assert "truncated or corrupt at" in str(error) and 5 < len(frames) < 60
    assert all(np.array_equal(frame.pixels, images[frame.index]) for frame in frames)


def test_read_frames_continues_at_keyframe_after_corruption(tmp_path):
    images = make_frames(30)
    path = write_video(tmp_path / "a.mp4", images, gop_size=10)
    with av.open(path) as container:
        packet = list(container.demux())[13]
    with open(path, "r+b") as file:
        file.seek(packet.pos)
        file.write(b"\xff" * packet.size)
    *frames, error = read_frames_or_error(path, Limits(), None)
    assert "corrupt at 1.3 s" in str(error)
    assert [frame.index for frame in frames] == [*range(13), *range(20, 30)]
    assert all(np.array_equal(frame.pixels, images[frame.index]) for frame in frames)


@pytest.mark.parametrize("name", ["a.mp4", "a.mkv", "a.avi"])
def test_read_frames_raises_only_short_errors_for_mutated_files(tmp_path, name):
    content = Path(write_video(tmp_path / name, make_frames(5), **YUV)).read_bytes()
    generator, error_count = np.random.default_rng(0), 0
    for _ in range(60):
        mutated = np.frombuffer(content, np.uint8).copy()
        mutated[generator.integers(len(content), size=20)] = generator.integers(256, size=20)
        (tmp_path / name).write_bytes(mutated)
        *_, last = read_frames_or_error(str(tmp_path / name), Limits(megapixels=1), None)
        error_count += isinstance(last, InvalidImageError) and len(str(last)) < 200
    assert error_count > 10


@pytest.mark.parametrize(
    ("content", "message"), [(b"", "empty"), (b"text" * 99, "not a video"), (None, "no such file")]
)
def test_read_frames_rejects_other_files(tmp_path, content, message):
    if content is not None:
        (tmp_path / "a.mp4").write_bytes(content)
    with pytest.raises(InvalidImageError, match=message):
        list_frames(tmp_path / "a.mp4")


def test_read_frames_rejects_frame_size_over_limit(tmp_path):
    path = write_video(tmp_path / "a.mp4", make_frames(1, height=480, width=640))
    with pytest.raises(ImageTooLargeError, match="640x480 is over the limit"):
        list_frames(path, megapixels=0.1)


@pytest.mark.parametrize(
    "script",
    [
        "ffconcat version 1.0\nfile other.ts\n",
        "#EXTM3U\n#EXT-X-TARGETDURATION:1\n#EXTINF:1,\nother.ts\n#EXT-X-ENDLIST\n",
        "#EXTM3U\n#EXT-X-TARGETDURATION:1\n#EXTINF:1,\nhttp://127.0.0.1:{port}/a.ts\n#EXT-X-ENDLIST\n",
    ],
)
def test_read_frames_does_not_follow_playlist(tmp_path, monkeypatch, script):
    monkeypatch.chdir(tmp_path)
    write_video(tmp_path / "other.ts", make_frames(5), **YUV)
    with socket.create_server(("127.0.0.1", 0)) as server:
        server.setblocking(False)
        Path("a.mp4").write_text(script.format(port=server.getsockname()[1]))
        with pytest.raises(InvalidImageError, match="not a video"):
            list_frames("a.mp4")
        with pytest.raises(BlockingIOError):
            server.accept()


def test_read_frames_frees_frames_without_garbage_collection(tmp_path):
    path = write_video(tmp_path / "a.mp4", make_frames(50), rotation={"degrees": 90})
    gc.collect()
    gc.disable()
    try:
        assert sum(1 for _ in read_frames(path, Limits())) == 50
        assert sum(type(each) is av.VideoFrame for each in gc.get_objects()) < 10
    finally:
        gc.enable()


def test_read_frames_continues_time_across_concatenated_recordings(tmp_path):
    path = Path(write_video(tmp_path / "a.ts", make_frames(10), **YUV))
    path.write_bytes(path.read_bytes() * 2)
    assert [frame.time for frame in list_frames(path)] == pytest.approx(np.arange(20) / 10)


def test_read_frames_rejects_unsupported_color_matrix(tmp_path):
    frame = make_yuv_frame(100, 100, 100)
    path = write_video(
        tmp_path / "a.mp4", [frame], codec="libx264", pixel_format="yuv444p", colorspace=8
    )
    with pytest.raises(InvalidImageError, match="are unsupported"):
        list_frames(path)

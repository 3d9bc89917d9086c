"""Frames come out as a player shows them. Expected values follow the ITU-R formulas."""

from fractions import Fraction

import numpy as np
import pytest
from video_files import make_frames, make_yuv_frame, write_video

from pixelrail.data.video.reader import read_frames
from pixelrail.schema.config.sections import Limits

BT601, BT709, BT2020 = (0.299, 0.114), (0.2126, 0.0722), (0.2627, 0.0593)
PQ, HLG = 16, 18


def read_pixels(path):
    return next(read_frames(str(path), Limits())).pixels


def convert_color(tmp_path, signal, weights, bits=8, is_full=False, width=16, **tags):
    """Encode R'G'B' from 0 to 1 as YUV with these luma `weights`, and return the decoded color."""
    (red, green, blue), (red_weight, blue_weight) = signal, weights
    luma = red_weight * red + blue_weight * blue + (1 - red_weight - blue_weight) * green
    chroma = np.array([(blue - luma) / (2 - 2 * blue_weight), (red - luma) / (2 - 2 * red_weight)])
    offset, luma_scale, chroma_scale = (0, 255, 255) if is_full else (16, 219, 224)
    codes = np.array([offset + luma_scale * luma, *(128 + chroma_scale * chroma)]) * 2 ** (bits - 8)
    frame = make_yuv_frame(*codes, bits, width=width)
    frame.color_range = tags["color_range"] = 2 if is_full else 1
    path = write_video(
        tmp_path / "a.mkv", [frame], codec="libx264", pixel_format=frame.format.name, **tags
    )
    return read_pixels(path)[8, 8].astype(int)


def convert_hdr_color(tmp_path, signal, transfer):
    tags = {"colorspace": 9, "color_primaries": 9, "color_trc": transfer}
    return convert_color(tmp_path, signal, BT2020, 10, **tags)


def encode_pq(nits):
    power = (np.asarray(nits) / 10_000) ** 0.1593017578125
    return ((0.8359375 + 18.8515625 * power) / (1 + 18.6875 * power)) ** 78.84375


@pytest.mark.parametrize("degrees", [0, 90, 180, 270])
@pytest.mark.parametrize("is_mirrored", [False, True])
def test_convert_frame_applies_display_matrix(tmp_path, degrees, is_mirrored):
    (stored,) = make_frames(1)
    rotation = {"degrees": degrees, "hflip": is_mirrored}
    path = write_video(tmp_path / "a.mp4", [stored], rotation=rotation)
    expected = np.rot90(stored, degrees // 90)
    assert np.array_equal(read_pixels(path), expected[:, ::-1] if is_mirrored else expected)


@pytest.mark.parametrize(
    ("aspect", "degrees", "size"),
    [(Fraction(2), 0, (48, 128)), (Fraction(1, 2), 0, (96, 64)), (Fraction(2), 90, (128, 48))],
)
def test_convert_frame_makes_pixels_square(tmp_path, aspect, degrees, size):
    options = {"rotation": {"degrees": degrees}, "sample_aspect_ratio": aspect}
    path = write_video(tmp_path / "a.mp4", make_frames(1), **options)
    assert read_pixels(path).shape[:2] == size


@pytest.mark.parametrize("is_full", [False, True])
@pytest.mark.parametrize(
    ("weights", "colorspace", "width", "bits"),
    [
        (BT601, 6, 1280, 8),
        (BT709, 1, 16, 8),
        (BT709, 1, 16, 10),
        (BT2020, 9, 16, 8),
        (BT601, 2, 16, 8),
        (BT709, 2, 1280, 8),
    ],
)
def test_convert_frame_applies_matrix_and_range(
    tmp_path, weights, colorspace, width, bits, is_full
):
    expected = np.array([230, 30, 90])
    actual = convert_color(
        tmp_path, expected / 255, weights, bits, is_full, width, colorspace=colorspace
    )
    assert actual == pytest.approx(expected, abs=2)


def test_convert_frame_preserves_pq_colors_below_knee(tmp_path):
    to_bt2020 = [[0.6274, 0.3293, 0.0433], [0.0691, 0.9195, 0.0114], [0.0164, 0.0880, 0.8956]]
    linear_srgb = np.array([0.3054, 0.0319, 0.0802])  # 150, 50, 80
    signal = encode_pq(203 * (to_bt2020 @ linear_srgb))
    assert convert_hdr_color(tmp_path, signal, PQ) == pytest.approx([150, 50, 80], abs=2)


@pytest.mark.parametrize(
    ("transfer", "signals"),
    [(PQ, encode_pq([0, 26, 203, 400, 1000])), (HLG, [0, 0.38, 0.75, 0.86, 1])],
)
def test_convert_frame_compresses_highlights_without_clipping(tmp_path, transfer, signals):
    colors = np.array([convert_hdr_color(tmp_path, [each] * 3, transfer) for each in signals])
    assert np.ptp(colors, axis=1).max() <= 1
    black, gray, white, highlight, peak = colors[:, 1]
    assert (black, peak) == (0, 255) and gray == pytest.approx(100, abs=2)
    assert 220 < white < highlight < peak


def test_convert_frame_maps_wide_gamut_sdr_to_srgb(tmp_path):
    tags = {"colorspace": 9, "color_primaries": 9, "color_trc": 14}
    red, green, _ = convert_color(tmp_path, [0.6, 0.4, 0.4], BT2020, 10, **tags)
    assert (red, green) == pytest.approx((177, 96), abs=3)


@pytest.mark.parametrize(
    ("name", "size"), [("dolbyVision-hdr.MOV", (1280, 720)), ("portrait_4k60.mp4", (3840, 2160))]
)
def test_convert_frame_orients_phone_videos(shared_data, name, size):
    pixels = read_pixels(shared_data / "videos" / name)
    assert pixels.shape == (*size, 3) and (pixels.min(axis=2) == 255).mean() < 0.05

from pathlib import Path

import numpy as np
import pytest
from PIL import Image
from pillow_reference import encode_pixels

from pixelrail.schema.errors import UsageError
from pixelrail.serving.batch.png_writer import PngWriter


def encode_mask(value):
    return encode_pixels(np.full((4, 6), value))


def read_mask_value(path):
    return np.asarray(Image.open(path))[0, 0]


def test_png_writer_mirrors_relative_input_path(tmp_path):
    (tmp_path / "in/a").mkdir(parents=True)
    writer = PngWriter(str(tmp_path / "masks"), [str(tmp_path / "in")])
    assert (
        writer.write(f"{tmp_path}/in/a/b.v2.jpg", encode_mask(7)) == f"{tmp_path}/masks/a/b.v2.png"
    )
    assert read_mask_value(tmp_path / "masks/a/b.v2.png") == 7


def test_png_writer_gives_colliding_names_stable_distinct_paths(tmp_path):
    image_paths = ["x/a.jpg", "x/a.png", "y/a.jpg", "z/a.jpg"]
    first = [
        PngWriter(str(tmp_path), []).write(image_path, encode_mask(0)) for image_path in image_paths
    ]
    second = [
        PngWriter(str(tmp_path), []).write(image_path, encode_mask(len(image_path)))
        for image_path in image_paths[::-1]
    ]
    assert len(set(first)) == 4 and second == first[::-1]
    assert set(map(read_mask_value, first)) == {7}


def test_png_writer_never_overwrites_input_image(tmp_path):
    (image_path := tmp_path / "a.png").write_bytes(encode_mask(200))
    writer = PngWriter(str(tmp_path), [str(tmp_path)])
    written = writer.write(str(image_path), encode_mask(1))
    assert image_path.read_bytes() == encode_mask(200) and read_mask_value(written) == 1
    assert writer.owns_file(written) and not writer.owns_file(str(image_path))


def test_png_writer_preserves_edited_mask(tmp_path):
    writer = PngWriter(str(tmp_path), [])
    path = Path(writer.write("a.jpg", encode_mask(1)))
    edited_with_marker = path.read_bytes().replace(encode_mask(1)[33:], encode_mask(2)[33:])
    path.write_bytes(edited_with_marker)
    assert writer.write("a.jpg", encode_mask(3)) != str(path) and read_mask_value(path) == 2


def test_png_writer_rejects_file_as_directory(tmp_path):
    (tmp_path / "a.jpg").touch()
    with pytest.raises(UsageError, match="is a file"):
        PngWriter(str(tmp_path / "a.jpg"), [])

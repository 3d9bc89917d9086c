import apache_beam as beam
import pytest
from data_nodes import write_records
from image_datasets import (
    make_config,
    make_image,
    write_files,
)
from upath import UPath

from pixelrail.components.ingestion.example_gen import store_rows
from pixelrail.schema.errors import DataRejectedError


def test_store_rows_rejects_single_class_before_reading_images(tmp_path):
    data = write_files(tmp_path / "data", {"cat/1.jpg": b"", "Cat/2.jpg": b""})
    with pytest.raises(DataRejectedError, match="At least 2 classes"):
        store_rows(make_config(data), UPath(tmp_path / "rows"), beam.Pipeline)


def test_store_rows_names_corrupt_tfrecord_file(tmp_path):
    rows = [{"image": make_image(n), "label": b"a"} for n in range(3)]
    record_file = write_records(tmp_path / "a.tfrecord", rows)
    record_file.write_bytes(record_file.read_bytes()[:-20])
    with pytest.raises(DataRejectedError, match=r"^\S*a.tfrecord, record 3, is corrupt"):
        store_rows(make_config(record_file), UPath(tmp_path / "rows"), beam.Pipeline)

import pytest
from image_datasets import write_files

from pixelrail.cli.inference.evaluate import _open_dataset


@pytest.mark.parametrize("classes", [("café", "007"), ("day", "night")])
def test_open_dataset_reads_directory_level_of_model_classes(tmp_path, classes):
    names = [f"{outer}/{inner}/a.jpg" for outer in ("café", "007") for inner in ("day", "night")]
    write_files(tmp_path, dict.fromkeys(names, b""))
    rows = _open_dataset(str(tmp_path), "classify", classes).read_rows()
    assert {row.annotation for row in rows} == set(classes)

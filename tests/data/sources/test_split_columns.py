import pytest
from image_datasets import make_config, write_files

from pixelrail.data.sources.discovery import open_source
from pixelrail.data.sources.tfrecord import encode_record
from pixelrail.modules.tasks.registry import list_target_formats
from pixelrail.schema.errors import DataRejectedError


def read_manifest_rows(directory, header, cells):
    lines = [f"path,label,{header}", *(f"{index}.jpg,cat,{row}" for index, row in enumerate(cells))]
    write_files(directory, {"data.csv": "\n".join(lines)})
    return list(open_source(make_config(directory / "data.csv"), list_target_formats()).read_rows())


@pytest.mark.parametrize(
    "name", ["set", "Subset", "partition", "dataset", "Usage", "phase", "split_name", "data split"]
)
def test_manifest_uses_split_column_with_other_name(tmp_path, name):
    rows = read_manifest_rows(tmp_path, name, ["Training", "val", "test", ""])
    assert [row.split for row in rows] == ["train", "eval", "test", None]
    assert not any(row.slices for row in rows)


@pytest.mark.parametrize(
    ("header", "cells", "expected"),
    [
        ("is_valid", ["False", "TRUE"], ["train", "eval"]),
        ("is_test", ["0", "1"], ["train", "test"]),
        ("is_train", ["yes", "no"], ["train", "test"]),
        ("is_valid,is_test", ["0,0", "1,0", "0,1"], ["train", "eval", "test"]),
        ("split,is_train", ["train,1", "val,0"], ["train", "eval"]),
    ],
)
def test_manifest_uses_boolean_split_columns(tmp_path, header, cells, expected):
    assert [row.split for row in read_manifest_rows(tmp_path, header, cells)] == expected


@pytest.mark.parametrize(
    ("name", "cells"),
    [
        ("set", ["A", "B"]),
        ("set", ["train", "bus"]),
        ("phase", ["dev", "prod"]),
        ("is_valid", ["1", "1"]),
    ],
)
def test_manifest_keeps_slice_column_with_split_like_name(tmp_path, name, cells):
    rows = read_manifest_rows(tmp_path, name, cells)
    assert [(row.split, row.slices) for row in rows] == [(None, {name: cell}) for cell in cells]


@pytest.mark.parametrize(
    ("header", "cells", "message"),
    [
        (
            "split,set",
            ["train,train", "train,test"],
            "line 3.*`split` is `train` and `set` is `test`",
        ),
        ("subset,is_test", ["train,0", "train,1"], "line 3.*disagree"),
        ("set", ["train", "train", "tset"], "line 4.*`tset` is not a split"),
        ("is_valid", ["1", "1", "0"], "true in 2 of 3 rows"),
    ],
)
def test_manifest_rejects_ambiguous_splits(tmp_path, header, cells, message):
    with pytest.raises(DataRejectedError, match=message):
        read_manifest_rows(tmp_path, header, cells)


@pytest.mark.parametrize(
    ("name", "values", "expected"),
    [
        ("subset", ["train", "test"], ["train", "test"]),
        ("is_test", [0, 1], ["train", "test"]),
        ("set", ["dev", "prod"], [None, None]),
    ],
)
def test_tfrecord_split_feature_is_detected_by_values(tmp_path, name, values, expected):
    records = (encode_record({"image": b"x", "label": "cat", name: value}) for value in values)
    write_files(tmp_path, {"data.tfrecord": b"".join(records)})
    rows = list(open_source(make_config(tmp_path), list_target_formats()).read_rows())
    assert [row.split for row in rows] == expected
    assert [name in row.slices for row in rows] == [split is None for split in expected]

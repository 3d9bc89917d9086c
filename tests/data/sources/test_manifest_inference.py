import io

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis.extra.numpy import array_shapes, arrays
from PIL import Image

from pixelrail.data.sources.label_lists import decode_labels
from pixelrail.data.sources.manifest import read_manifest
from pixelrail.data.sources.manifest_table import NotAManifestError
from pixelrail.data.sources.run_length import decode_runs, pack_runs
from pixelrail.data.sources.tf_example import read_user_rows, select_record_format
from pixelrail.data.sources.tfrecord import encode_record, read_examples
from pixelrail.modules.tasks.registry import list_target_formats
from pixelrail.schema.errors import DataRejectedError, InvalidMaskError

LABELS = ["cat", "dog"] * 4
PIXELS = np.random.default_rng(0).integers(0, 256, (8, 12, 3), np.uint8)


def save_images(directory, template, pixels=PIXELS, count=8):
    paths = [directory / template.format(i=i, label=LABELS[i]) for i in range(count)]
    for path in paths:
        path.parent.mkdir(parents=True, exist_ok=True)
        Image.fromarray(pixels).save(path)
    return list(map(str, paths))


def read_rows(directory, header, template, name="rows.csv", extra_lines=()):
    lines = [
        template.format(i=i, label=label, odd=i % 2, even=1 - i % 2, half=i // 4, other=7 - i)
        for i, label in enumerate(LABELS)
    ]
    (directory / name).write_text("\n".join([header, *lines, *extra_lines]))
    return read_manifest(str(directory / name), list_target_formats())[1]


def decode_png(content):
    return np.asarray(Image.open(io.BytesIO(content)))


@pytest.mark.parametrize(
    ("header", "template"),
    [
        ("id,label", "{i},{label}"),
        ("Title;;\n\nkey;diagnosis;weight", "{i};{label};{i}.5"),
        ("row,scan,animal,width", "{other},{i}.jpg,{label},{half}"),
        ("id,image,annotator,choice", "{other},/data/upload/3/0a1b2c3d-{i}.jpg,{half},{label}"),
        ("image,choice", "/data/local-files/?d=my%20data/{i}.jpg,{label}"),
        ("url,target", "https://example.invalid/a/{i}.jpg?size=2,{label}"),
        ("path,label", "C:\\Users\\me\\Images\\{i}.JPG,{label}"),
        ("path,label", "/home/other/images/{i}.jpg,{label}"),
        ("path,label", "export/images/{i}.jpg,{label}"),
        ("filename, cat, dog, unknown", "{i}.jpg, {even}.0, {odd}.0, 0.0"),
        ("", "images/{i}.jpg {label}"),
        ("", "{label},{i}.jpg"),
        ("", "{i}\t{label}"),
    ],
)
def test_read_manifest_infers_columns_and_paths(tmp_path, header, template):
    paths = save_images(tmp_path, "images/{i}.jpg")
    rows = read_rows(tmp_path, header, template)
    assert [row.image for row in rows] == paths
    assert [row.annotation for row in rows] == LABELS


def test_read_manifest_does_not_take_class_numbers_for_ids(tmp_path):
    paths = save_images(tmp_path, "images/{i}.jpg")
    rows = read_rows(tmp_path, "grade,key", "{odd},{i}")
    assert [(row.image, row.annotation) for row in rows] == list(zip(paths, "01" * 4, strict=True))


@pytest.mark.parametrize("classes", [["x", "y"], ["mask", "no_mask"]])
def test_read_manifest_reads_one_hot_classes_with_reserved_names(tmp_path, classes):
    rows = read_rows(tmp_path, ",".join(["path", *classes]), "{i}.jpg,{even},{odd}")
    assert [row.annotation for row in rows] == classes * 4


def test_read_manifest_ignores_a_column_that_repeats_the_flags(tmp_path):
    extra_lines = ["0.jpg,\"['dog', 'cat']\",1,1"]
    template = "{i}.jpg,['{label}'],{even},{odd}"
    rows = read_rows(tmp_path, "path,genre,cat,dog", template, extra_lines=extra_lines)
    assert [decode_labels(row.annotation) for row in rows[-2:]] == [["dog"], ["cat", "dog"]]


def test_read_manifest_infers_split_column(tmp_path):
    save_images(tmp_path, "{i}.jpg")
    rows = read_rows(tmp_path, "", "{i}.jpg {label} train", extra_lines=["0.jpg cat test"])
    assert [row.split for row in rows] == ["train"] * 8 + ["test"]


@pytest.mark.parametrize(
    ("header", "template", "message"),
    [
        ("id,animal,site", "{i},{label},{half}", "`animal`, `site` may each be the labels"),
        ("a,b,label", "{i}.jpg,{other}.jpg,x", "`a`, `b` may each be the images"),
        ("id,weight", "{i},{i}.5", "columns `id`, `weight`. None has annotations"),
        ("id,class,rle", "{i},{label},1 2", "the class of a run-length mask is `cat`"),
    ],
)
def test_read_manifest_rejects_ambiguous_columns(tmp_path, header, template, message):
    save_images(tmp_path, "images/{i}.jpg")
    with pytest.raises(DataRejectedError, match=message):
        read_rows(tmp_path, header, template)


def test_read_manifest_lists_columns_of_unrelated_table(tmp_path):
    with pytest.raises(NotAManifestError, match="has the columns `part`, `animal`"):
        read_rows(tmp_path, "part,animal", "{i},{label}")


def test_read_manifest_reports_ambiguous_base_name_unless_split_decides(tmp_path):
    paths = save_images(tmp_path, "train_images/{i}.jpg")
    save_images(tmp_path, "test_images/{i}.jpg", count=1)
    first, *others = read_rows(tmp_path, "id,label", "{i},{label}")
    assert "test_images/0.jpg and train_images/0.jpg" in str(first.error)
    assert [row.image for row in others] == paths[1:]
    rows = read_rows(tmp_path, "id,label", "{i},{label}", "trainLabels.csv")
    assert [row.image for row in rows] == paths


@pytest.mark.parametrize("prefix", ["", "/old/"])
@pytest.mark.parametrize("missing", ["cat/1.jpg", "bird/1.jpg", "cat/extra0.jpg"])
def test_read_manifest_never_substitutes_missing_file(tmp_path, prefix, missing):
    paths = save_images(tmp_path, "{label}/{i}.jpg")
    save_images(tmp_path, "other/extra{i}.jpg")
    *rows, last = read_rows(
        tmp_path, "path,label", prefix + "{label}/{i}.jpg,x", extra_lines=[f"{prefix}{missing},x"]
    )
    assert [row.image for row in rows] == paths
    assert last.image.endswith(missing)


@pytest.mark.parametrize(
    ("header", "template"),
    [("", "{i}.jpg {i}.png"), ("", "{i}.png {i}.jpg"), ("image,label", "{i}.jpg,{i}.png")],
)
def test_read_manifest_pairs_images_with_masks(tmp_path, header, template):
    images = save_images(tmp_path, "a/{i}.jpg")
    masks = save_images(tmp_path, "b/{i}.png", np.tri(8, 12, dtype=np.uint8))
    rows = read_rows(tmp_path, header, template)
    assert [(row.image, row.annotation) for row in rows] == list(zip(images, masks, strict=True))


def test_read_manifest_merges_run_length_rows(tmp_path):
    save_images(tmp_path, "{i}.jpg")
    extra_lines = ["0.jpg,2,4 3", "empty.jpg,,"]
    rows = read_rows(
        tmp_path, "ImageId,ClassId,EncodedPixels", "{i}.jpg,1,1 2", extra_lines=extra_lines
    )
    assert len(rows) == 9
    assert decode_png(decode_runs(rows[0].annotation, 2, 3)).tolist() == [[1, 0, 2], [1, 2, 2]]
    assert not decode_png(decode_runs(rows[-1].annotation, 2, 3)).any()


@settings(derandomize=True, deadline=None, database=None, max_examples=50)
@given(arrays(bool, array_shapes(min_dims=2, max_dims=2)))
def test_decode_runs_round_trips(mask):
    runs = np.flatnonzero(np.diff(np.pad(mask.ravel("F"), 1))) + 1
    runs[1::2] -= runs[::2]
    content = pack_runs([(1, " ".join(map(str, runs)))])
    assert np.array_equal(decode_png(decode_runs(content, *mask.shape)), mask)


@pytest.mark.parametrize("cells", [["0 2"], ["6 2"], ["4 1 2 1"], ["1 2 3"], ["1 2", "2 1"]])
def test_decode_runs_rejects_invalid_runs(cells):
    with pytest.raises(InvalidMaskError, match="run-length"):
        decode_runs(pack_runs(enumerate(cells, 1)), 2, 3)


@pytest.mark.parametrize(
    ("image_key", "label_key", "is_raw"),
    [("image_raw", "label", False), ("scan", "target", False), ("img_raw", "class_id", True)],
)
def test_read_user_rows_recognizes_other_feature_names(tmp_path, image_key, label_key, is_raw):
    Image.fromarray(PIXELS).save(file := io.BytesIO(), "PNG")
    content = PIXELS.tobytes() if is_raw else file.getvalue()
    path = tmp_path / "a.tfrecord"
    path.write_bytes(encode_record({image_key: content, label_key: 3, "height": 8, "width": 12}))
    record_format = select_record_format(next(read_examples(str(path))), "", list_target_formats())
    (row,) = read_user_rows(str(path), "a", record_format, directory="")
    assert (row.annotation, row.slices) == ("3", {"height": "8", "width": "12"})
    assert np.array_equal(decode_png(row.image), PIXELS)


def test_read_manifest_does_not_take_coordinates_for_runs(tmp_path):
    save_images(tmp_path, "{i}.jpg")
    rows = read_rows(tmp_path, "path,label,corners", "{i}.jpg,{label},10 12 90 11 91 80 9 8{i}")
    assert [row.annotation for row in rows] == LABELS


@pytest.mark.parametrize(
    ("template", "extra_lines"),
    [
        ("gs://bucket/{i}.jpg", []),
        ("batch2/{i}.jpg", ["batch1/a0.jpg,cat"]),
        ("/old/test/{i}.jpg", []),
    ],
)
def test_read_manifest_does_not_substitute_file_of_same_name(tmp_path, template, extra_lines):
    others = save_images(tmp_path, "train/{i}.jpg")
    save_images(tmp_path, "batch1/a{i}.jpg")
    rows = read_rows(tmp_path, "path,label", template + ",{label}", extra_lines=extra_lines)
    assert len(rows) >= len(LABELS)
    assert {row.image for row in rows}.isdisjoint(others)

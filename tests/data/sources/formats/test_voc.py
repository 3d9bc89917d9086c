import pytest
from annotation_files import (
    make_voc,
    open_dataset,
    read_boxes,
    read_error,
    read_rows,
    read_splits,
    write_dataset,
)
from image_datasets import encode_image, make_image, make_mask

from pixelrail.data.annotations.boxes import BoxAnnotation

XML = make_voc(("cat", 1, 1, 64, 48))


@pytest.mark.parametrize(
    ("corners", "expected"),
    [
        ((1, 3, 64, 48), (0, 2, 64, 48)),
        ((0, 0, 9, 9), (0, 0, 9, 9)),
        ((1.5, 3.0, 9.0, 9.0), (1.5, 3, 9, 9)),
        ((5, 5, 5, 5), (5, 5, 5, 5)),
    ],
)
def test_voc_converts_coordinates(tmp_path, corners, expected):
    write_dataset(tmp_path, {"a.xml": make_voc(("cat", *corners), filename="old name.jpg")})
    assert read_boxes(tmp_path) == [("cat", *expected)]


def test_voc_flags_difficult_objects_and_ignores_parts(tmp_path):
    extra = "<difficult>1</difficult><part><name>ear</name><bndbox><xmin>7</xmin></bndbox></part>"
    write_dataset(tmp_path, {"a.xml": make_voc(("cat", 1, 1, 9, 9), extra=extra)})
    annotation = BoxAnnotation.from_json(read_rows(tmp_path)["a.jpg"].annotation)
    assert annotation.boxes == (("cat", 0, 0, 9, 9, True),)


def test_voc_keeps_image_sets_of_each_tree(tmp_path):
    lists = {"trainval": "a\nb 1\n", "val": "b 1\r\n", "test": "c", "cat_train": "c -1"}
    files, expected = {}, {}
    for tree in ("VOC2007", "VOC2012"):
        files |= {f"{tree}/ImageSets/Main/{name}.txt": text for name, text in lists.items()}
        for stem, split in {"a": "train", "b 1": "eval", "c": "test"}.items():
            files[f"{tree}/Annotations/{stem}.xml"] = XML
            expected[f"{tree}/JPEGImages/{stem}.jpg"] = split
    assert read_splits(write_dataset(tmp_path, files, expected)) == expected


def test_voc_prefers_segmentation_masks(tmp_path):
    files = {}
    for index in range(6):
        files[f"JPEGImages/{index}.jpg"] = make_image(index)
        files[f"SegmentationClassVisualization/{index}.jpg"] = make_image(index)
        files[f"Annotations/{index}.xml"] = XML
        files[f"SegmentationClass/{index}.png"] = encode_image(make_mask(index, (0, 1, 2)), "PNG")
    write_dataset(tmp_path, files, ())
    assert read_rows(tmp_path)["JPEGImages/0.jpg"].annotation.endswith("SegmentationClass/0.png")
    assert open_dataset(tmp_path, task="detect").targets.task_name == "detect"


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("", "the syntax is invalid"),
        (XML.replace("<ymax>48</ymax>", ""), "an <object> has no <bndbox> with <ymax>"),
        ('<!DOCTYPE a [<!ENTITY b "c">]>' + XML, "it declares XML entities"),
    ],
)
def test_voc_names_malformed_file(tmp_path, text, cause):
    write_dataset(tmp_path, {"a.xml": text, "b.xml": XML}, ["a.jpg", "b.jpg"])
    assert f"Pascal VOC file a.xml: {cause}" in read_error(tmp_path)


def test_voc_applies_rotation_attribute(tmp_path):
    extra = "<attributes><attribute><name>rotation</name><value>90</value></attribute></attributes>"
    write_dataset(tmp_path, {"a.xml": make_voc(("cat", 10.0, 10, 30, 20), extra=extra)})
    assert read_boxes(tmp_path) == [("cat", 15, 5, 25, 25)]


def test_voc_needs_no_declared_encoding_for_paths(tmp_path):
    files = {"a.xml": make_voc(("cat", 1, 1, 9, 9), filename="图片.jpg").encode("gbk")}
    files["b.xml"] = make_voc(("狗", 1, 1, 9, 9)).encode("gbk")
    assert read_boxes(write_dataset(tmp_path, files, ["a.jpg", "b.jpg"])) == [("cat", 0, 0, 9, 9)]
    assert "is not UTF-8" in read_error(tmp_path, "b.jpg")

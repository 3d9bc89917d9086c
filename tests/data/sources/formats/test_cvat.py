import numpy as np
from annotation_files import (
    open_dataset,
    read_boxes,
    read_error,
    read_mask,
    read_rows,
    read_splits,
    write_dataset,
)

BOX = '<box label="cat" xtl="10" ytl="20" xbr="30" ybr="30"/>'


def make_cvat(*children, subsets=("default",), names="aaa"):
    images = "".join(
        f'<image name="{name}.jpg" subset="{subset}" width="64" height="48">{child}</image>'
        for child, subset, name in zip(children, subsets * 3, names, strict=False)
    )
    return {"annotations.xml": f"<annotations><version>1.1</version>{images}</annotations>"}


def test_cvat_rotates_box_about_its_center(tmp_path):
    write_dataset(tmp_path, make_cvat(BOX.replace("/>", ' rotation="90"/>')))
    assert read_boxes(tmp_path / "annotations.xml") == [("cat", 15, 15, 25, 35)]


def test_cvat_paints_masks_and_polygons_by_z_order(tmp_path):
    rle = '<mask label="b" rle="0, 2, 3, 1" left="4" top="1" width="3" height="2" z_order="1"/>'
    polygon = '<polygon label="a" points="0,0;7,0;7,4;0,4" z_order="0"/>'
    mask, _ = read_mask(write_dataset(tmp_path, make_cvat(rle + polygon)))
    assert np.array_equal(mask[1:3, 3:8], [[1, 2, 2, 1, 0], [1, 1, 1, 2, 0]])


def test_cvat_keeps_subsets(tmp_path):
    splits = {"images/Train/a.jpg": "train", "images/Validation/a.jpg": "eval"}
    write_dataset(tmp_path, make_cvat(BOX, "", subsets=("Train", "Validation")), splits)
    assert read_splits(tmp_path) == splits


def test_cvat_tags_give_labels(tmp_path):
    day, rain = '<tag label="day"/>', '<tag label="rain"/>'
    write_dataset(tmp_path, make_cvat(BOX + day, rain, names="ab"), ["a.jpg", "b.jpg"])
    assert open_dataset(tmp_path).targets.task_name == "detect"
    assert [row.annotation for row in read_rows(tmp_path, task="classify").values()] == [
        "day",
        "rain",
    ]
    write_dataset(tmp_path, make_cvat(rain + day, "", names="ab"))
    assert open_dataset(tmp_path).targets.task_name == "multilabel"
    assert [row.annotation for row in read_rows(tmp_path).values()] == ['["day", "rain"]', "[]"]


def test_cvat_reads_visible_frames_of_tracks(tmp_path):
    boxes = "".join(BOX.replace('label="cat"', f'frame="{n}" outside="{n}"') for n in (0, 1))
    files = {"annotations.xml": f'<annotations><track label="dog">{boxes}</track></annotations>'}
    write_dataset(tmp_path, files, ["images/frame_000000.PNG", "images/frame_000001.PNG"])
    assert read_boxes(tmp_path, "images/frame_000000.PNG") == [("dog", 10, 20, 30, 30)]
    assert len(read_splits(tmp_path)) == 1


def test_cvat_names_missing_attribute(tmp_path):
    error = read_error(write_dataset(tmp_path, make_cvat(BOX.replace("xbr", "x"))))
    assert "CVAT file annotations.xml, image a.jpg: the field `xbr` is missing" in error

import pytest
from annotation_files import open_dataset, read_boxes, read_error, read_rows, write_dataset

from pixelrail.schema.errors import DataRejectedError


@pytest.mark.parametrize(
    "text",
    [
        "filename,width,height,class,xmin,ymin,xmax,ymax\na.jpg,64,48,cat,16,12,48,24",
        "\ufeffImage Path;Label;X1;Y1;X2;Y2\r\nC:\\old\\a.jpg;cat;16,0;12,0;48,0;24,0\r\n",
        "label_name,bbox_x,bbox_y,bbox_width,bbox_height,image_name\ncat,16,12,32,12,a.jpg",
        'image_id,width,height,bbox,label\na,64,48,"[16.0, 12.0, 32.0, 12.0]",cat',
        "image,name,x_center,y_center,width,height\na.jpg,cat,0.5,0.375,0.5,0.25",
        "ImageID,LabelName,XMin,XMax,YMin,YMax\na,cat,0.25,0.75,0.25,0.5",
        "a.jpg,16,12,48,24,cat\n",
    ],
)
def test_box_table_reads_column_conventions(tmp_path, text):
    write_dataset(tmp_path, {"x.csv": text})
    assert read_boxes(tmp_path) == read_boxes(tmp_path / "x.csv") == [("cat", 16, 12, 48, 24)]


def test_box_table_groups_rows_by_image(tmp_path):
    text = "path,x,y,w,h,split\na.jpg,1,1,5,5,train\nb.jpg,,,,,val\na.jpg,2,2,5,5,train"
    write_dataset(tmp_path, {"x.csv": text}, ["a.jpg", "b.jpg"])
    assert read_boxes(tmp_path) == [("object", 1, 1, 6, 6), ("object", 2, 2, 7, 7)]
    assert read_boxes(tmp_path, "b.jpg") == []
    assert read_rows(tmp_path)["b.jpg"].split == "eval"


def test_box_table_is_a_manifest_for_classification(tmp_path):
    write_dataset(tmp_path, {"x.csv": "path,label,x1,y1,x2,y2\na.jpg,cat,1,1,9,9"})
    for path in (tmp_path, tmp_path / "x.csv"):
        assert read_rows(path, task="classify")["a.jpg"].annotation == "cat"


def test_box_table_names_malformed_line(tmp_path):
    write_dataset(tmp_path, {"x.csv": "path,x1,y1,x2,y2\na.jpg,1,1,9,9\na.jpg,1,,9,9"})
    assert "CSV file x.csv, line 3: `` is not a number" in read_error(tmp_path)


def test_box_table_rejects_ambiguous_origin(tmp_path):
    write_dataset(tmp_path, {"x.csv": "path,x,y,w,h\na.jpg,0.5,0.5,0.2,0.2"})
    with pytest.raises(DataRejectedError, match="a corner or the center"):
        open_dataset(tmp_path)


def test_box_table_rejects_thousands_separator(tmp_path):
    write_dataset(tmp_path, {"x.csv": "path;x1;y1;x2;y2\na.jpg;1,5;1;1.048;9"})
    assert "line 2: a coordinate has a point" in read_error(tmp_path)


def test_box_table_selects_class_column_by_values(tmp_path):
    lines = [f"{name}.jpg,1,1,9,9,farm,{kind}" for name in "ab" for kind in ("ripe", "raw")]
    text = "\n".join(["path,x1,y1,x2,y2,site,state", *lines])
    write_dataset(tmp_path, {"x.csv": text}, ["a.jpg", "b.jpg"])
    assert [box[0] for box in read_boxes(tmp_path)] == ["ripe", "raw"]
    write_dataset(tmp_path, {"x.csv": text.replace("farm,ripe", "shop,ripe")})
    with pytest.raises(DataRejectedError, match="column `site` or `state`"):
        open_dataset(tmp_path)


def test_box_table_excludes_test_file_without_boxes(tmp_path):
    header = "path,x1,y1,x2,y2\n"
    files = {"train.csv": header + "a.jpg,1,1,9,9", "test.csv": header + "b.jpg,,,,"}
    rows = read_rows(write_dataset(tmp_path, files, ["a.jpg", "b.jpg"]))
    assert (rows["a.jpg"].split, rows["b.jpg"].error.kind) == (None, "unlabeled")


def test_box_table_leaves_keypoints_to_manifest(tmp_path):
    text = "path,label,x1,y1,x2,y2,x3,y3\na.jpg,cat,1,1,9,9,5,5"
    assert read_rows(write_dataset(tmp_path, {"x.csv": text}))["a.jpg"].annotation == "cat"


@pytest.mark.parametrize("name", ["", "x.csv"])
def test_box_table_leaves_masks_to_manifest(tmp_path, name):
    write_dataset(tmp_path, {"x.csv": "path,rle,x1,y1,x2,y2\na.jpg,1 5,0,0,1,5"})
    assert open_dataset(tmp_path / name).targets.task_name == "segment"
    assert read_boxes(tmp_path / name, task="detect") == [("object", 0, 0, 1, 5)]

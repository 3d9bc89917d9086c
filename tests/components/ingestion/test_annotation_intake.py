import base64

from annotation_files import make_labelme, make_square, write_dataset
from data_nodes import read_records, run_intake
from image_datasets import SECRET, draw_scene, encode_with_exif, make_config

from pixelrail.data.masks.class_indices import unpack_mask
from pixelrail.schema.feature_keys import MASK


def test_intake_stores_polygon_masks_and_no_embedded_exif(tmp_path):
    files = {}
    for index in range(16):
        content = base64.b64encode(encode_with_exif(draw_scene(index))).decode()
        shape = (("cat", "dog")[index % 2], "polygon", make_square(index, 5))
        files[f"{index}.json"] = make_labelme(shape, imageData=content)
    run_intake(make_config(write_dataset(tmp_path / "data", files, ())), tmp_path / "out")
    records = {each["name"]: each for each in read_records(tmp_path / "out/examples").values()}
    for index in range(16):
        mask = unpack_mask(records[f"{index}.json".encode()][MASK])
        assert (mask[5:15, index : index + 10] == 1 + index % 2).all() and (mask > 0).sum() == 100
    stored = [path.read_bytes() for path in (tmp_path / "out").rglob("*") if path.is_file()]
    assert not any(SECRET in content for content in stored)

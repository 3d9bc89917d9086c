"""Write annotation files, and read back what the product makes of them."""

import json

from image_datasets import draw_scene, encode_image, make_config, write_files

from pixelrail.data.annotations.boxes import BoxAnnotation
from pixelrail.data.audit.auditor import audit_data
from pixelrail.data.audit.inspection import validate_row
from pixelrail.data.sources.discovery import open_source
from pixelrail.modules.tasks.registry import list_target_formats
from pixelrail.schema.feature_keys import MASK

IMAGE = encode_image(draw_scene(0))  # 64x48


def write_dataset(root, files, images=("a.jpg",)):
    """Write `files`, with lists and dictionaries as JSON, and the same image under each name."""
    texts = {n: c if isinstance(c, str | bytes) else json.dumps(c) for n, c in files.items()}
    return write_files(root, dict.fromkeys(images, IMAGE) | texts)


def open_dataset(path, **settings):
    return open_source(make_config(path, **settings), list_target_formats())


def read_rows(path, **settings):
    return {row.name: row for row in open_dataset(path, **settings).read_rows()}


def read_splits(path, **settings):
    return {name: row.split for name, row in read_rows(path, **settings).items() if not row.error}


def read_boxes(path, name="a.jpg", **settings):
    """Return (label, x1, y1, x2, y2) in pixels of IMAGE, to 3 decimals."""
    row = read_rows(path, **settings)[name]
    assert not row.error
    annotation = BoxAnnotation.from_json(row.annotation)
    scale = (64, 48) * 2 if annotation.is_normalized else (1,) * 4
    return [
        (box.label, *(round(x * unit, 3) for x, unit in zip(box[1:5], scale, strict=True)))
        for box in annotation.boxes
    ]


def read_error(path, name="a.jpg", **settings):
    return str(read_rows(path, **settings)[name].error)


def audit_dataset(path, **settings):
    return audit_data(make_config(path, **settings), list_target_formats()).audit


def read_mask(path, name="a.jpg", encoding=None, **settings):
    """Return the class indices that training gets for one image, and the classes."""
    config, source = make_config(path, **settings), open_dataset(path, **settings)
    row = validate_row(read_rows(path, **settings)[name], source.targets, config.limits)
    encoding = encoding or audit_dataset(path, **settings).mask_encoding
    features = source.targets.decode_target(row.target, row.image, encoding, config.limits)
    return features[MASK], encoding.classes


def make_coco(annotations, names=("a.jpg",), categories=("cat", "dog")):
    defaults = {"image_id": 0, "category_id": 1}
    return {
        "images": [
            {"id": index, "file_name": name, "width": 64, "height": 48}
            for index, name in enumerate(names)
        ],
        "annotations": [
            {"id": index, **defaults, **each} for index, each in enumerate(annotations)
        ],
        "categories": [{"id": index, "name": name} for index, name in enumerate(categories, 1)],
    }


def make_voc(*boxes, filename="a.jpg", extra=""):
    objects = "".join(
        f"<object><name>{label}</name>{extra}<bndbox><xmin>{x1}</xmin><ymin>{y1}</ymin>"
        f"<xmax>{x2}</xmax><ymax>{y2}</ymax></bndbox></object>"
        for label, x1, y1, x2, y2 in boxes
    )
    size = "<size><width>64</width><height>48</height></size>"
    return f"<annotation><filename>{filename}</filename>{size}{objects}</annotation>"


def make_labelme(*shapes, **fields):
    entries = [
        {"label": label, "shape_type": kind, "points": points, **dict(*rest)}
        for label, kind, points, *rest in shapes
    ]
    return {"shapes": entries, "imagePath": "a.jpg", "imageWidth": 64, "imageHeight": 48} | fields


def make_square(x, y, size=10):
    return [[x, y], [x + size, y], [x + size, y + size], [x, y + size]]

"""Write one ground truth in the layout and syntax of each annotation tool's export."""

import json
import random
import unicodedata
from typing import NamedTuple

WIDTH, HEIGHT = 64, 48
CLASSES = ("zebra", "sea lion", "café")
SPLITS = {"train": "train", "valid": "eval", "test": "test"}
EXPORTS = {}


class Sample(NamedTuple):
    directory: str  # a key of SPLITS
    stem: str  # repeated in each split
    boxes: list  # of (class index, x, y, width, height)


def generate_samples(stem_count=3):
    generator = random.Random(0)

    def generate_box(index):
        corner = (generator.randrange(4, 100) / 4 for _ in "xy")
        return index % 3, *corner, *(generator.randrange(24, 80) / 4 for _ in "wh")

    stems = [f"{index}" if index % 2 else f"été.v{index}" for index in range(stem_count)]
    return [
        Sample(directory, stem, [generate_box(index), generate_box(index + 1)])
        for directory in SPLITS
        for index, stem in enumerate(stems)
    ]


def register_export(image_template):
    """Register a function that returns the annotation files for images at `image_template`."""

    def register(function):
        EXPORTS[function.__name__.removeprefix("export_")] = image_template, function
        return function

    return register


def group_samples(samples):
    return [(name, [each for each in samples if each.directory == name]) for name in SPLITS]


def format_coco(samples, template="{}.jpg", ids=(1, 2, 3), parents=(), convert_id=int, **fields):
    annotations = [
        {"id": 0, "image_id": convert_id(7 * number), "category_id": convert_id(ids[index])}
        | {"bbox": box, "iscrowd": 0, "segmentation": [], **fields}
        for number, sample in enumerate(samples)
        for index, *box in sample.boxes
    ]
    categories = [
        {"id": index, "name": name, "supercategory": "animals" if parents else None}
        for index, name in zip(ids, CLASSES, strict=True)
    ]
    images = [
        {"id": 7 * number, "file_name": template.format(sample.stem, sample.directory)}
        | {"width": WIDTH, "height": HEIGHT}
        for number, sample in enumerate(samples)
    ]
    document = {"categories": [*parents, *categories], "images": images, "annotations": annotations}
    return json.dumps(document, ensure_ascii=False)


def format_yolo(sample, suffix=""):
    return "".join(
        f"{i} {(x + w / 2) / WIDTH} {(y + h / 2) / HEIGHT} {w / WIDTH} {h / HEIGHT}{suffix}\r\n"
        for i, x, y, w, h in sample.boxes
    )


def format_voc(sample, header="", extra=""):
    objects = "".join(
        f"<object><name>{CLASSES[i]}</name><bndbox><xmin>{x}</xmin><xmax>{x + w}</xmax>"
        f"<ymin>{y}</ymin><ymax>{y + h}</ymax></bndbox>{extra}</object>"
        for i, x, y, w, h in sample.boxes
    )
    size = f"<size><width>{WIDTH}</width><height>{HEIGHT}</height></size>"
    return f"{header}<annotation><filename>{sample.stem}.jpg</filename>{size}{objects}</annotation>"


def format_table(samples, header, template):
    rows = [
        template.format(s=s, label=CLASSES[i], x=x, y=y, w=w, h=h, x2=x + w, y2=y + h, i=i)
        for s in samples
        for i, x, y, w, h in s.boxes
    ]
    return "\n".join([*filter(None, [header]), *rows])


def format_labels(samples, template, suffix=""):
    return {template.format(s=sample): format_yolo(sample, suffix) for sample in samples}


NAMES = "\n".join(CLASSES)
YAML_NAMES = f"names: {json.dumps(CLASSES, ensure_ascii=False)}\n"


@register_export("{s.directory}/{s.stem}.jpg")
def export_roboflow_coco(samples):
    parents = [{"id": 0, "name": "animals", "supercategory": "none"}]
    return {
        f"{name}/_annotations.coco.json": format_coco(group, parents=parents)
        for name, group in group_samples(samples)
    }


@register_export("{s.directory}/{s.stem}.jpg")
def export_roboflow_voc(samples):
    return {f"{s.directory}/{s.stem}.xml": format_voc(s) for s in samples}


@register_export("{s.directory}/{s.stem}.jpg")
def export_roboflow_csv(samples):
    header = "filename,width,height,class,xmin,ymin,xmax,ymax"
    row = "{s.stem}.jpg,64,48,{label},{x},{y},{x2},{y2}"
    return {
        f"{name}/_annotations.csv": format_table(group, header, row)
        for name, group in group_samples(samples)
    }


@register_export("{s.directory}/images/{s.stem}.jpg")
def export_roboflow_yolo(samples):
    paths = "train: ../train/images\nval: ../valid/images\ntest: ../test/images\n"
    files = {"data.yaml": paths + YAML_NAMES, "README.roboflow.txt": "Exported via roboflow.com"}
    return files | format_labels(samples, "{s.directory}/labels/{s.stem}.txt")


@register_export("images/{s.directory}/{s.stem}.JPG")
def export_ultralytics_pose(samples):
    text = "path: C:\\data\ntrain: images\\train\nval: images\\valid\ntest:\nkpt_shape: [2, 2]\n"
    labels = format_labels(samples, "labels/{s.directory}/{s.stem}.txt", " 0.5 0.5" * 2)
    return {"pets.yaml": text + YAML_NAMES} | labels


@register_export("images/{s.directory}/{s.stem}.jpg")
def export_pose_without_yaml(samples):
    labels = format_labels(samples, "labels/{s.directory}/{s.stem}.txt", " 0.5 0.5 2 0 0 0")
    return {"classes.txt": NAMES} | labels


@register_export("obj_{s.directory}_data/{s.stem}.jpg")
def export_cvat_yolo(samples):
    files = {"obj.names": NAMES, "obj.data": "classes = 3\ntrain = data/train.txt"}
    for name, group in group_samples(samples):
        files[f"{name.title()}.txt"] = "\n".join(
            f"data/obj_{name}_data/{s.stem}.jpg" for s in group
        )
    return files | format_labels(samples, "obj_{s.directory}_data/{s.stem}.txt")


@register_export("{s.directory}/images/{s.stem}.jpg")
def export_utf16_yolo(samples):
    files = {"classes.txt": NAMES} | format_labels(samples, "{s.directory}/labels/{s.stem}.TXT")
    return {name: text.encode("utf-16") for name, text in files.items()}


@register_export("{s.directory}/images/Été{s.stem}.jpg")
def export_yolo_with_names_from_macos(samples):
    labels = format_labels(samples, "{s.directory}/labels/été{s.stem}.txt")
    return {"classes.txt": NAMES} | {unicodedata.normalize("NFD", n): t for n, t in labels.items()}


@register_export("images/{s.directory}/{s.stem}.jpg")
def export_cvat_coco(samples):
    attributes = {"occluded": False, "rotation": 0.0}
    return {
        f"annotations/instances_{name.title()}.json": format_coco(group, attributes=attributes)
        for name, group in group_samples(samples)
    }


@register_export("JPEGImages/{s.directory}ab/{s.stem}.jpg")
def export_cvat_voc_with_subdirectories(samples):
    files = {f"Annotations/{s.directory}ab/{s.stem}.xml": format_voc(s) for s in samples}
    for name, group in group_samples(samples):
        files[f"ImageSets/Main/{name.title()}.txt"] = "\n".join(f"{name}ab/{s.stem}" for s in group)
    return files | {"labelmap.txt": "# label:color_rgb:parts:actions\nbackground:0,0,0::"}


@register_export("{s.directory}/{s.stem}.jpg")
def export_voc_with_lists_of_repeated_stems(samples):
    stems = "\n".join(dict.fromkeys(sample.stem for sample in samples))
    return export_roboflow_voc(samples) | {f"{name}.txt": stems for name in SPLITS}


@register_export("{s.directory}/{s.stem}.jpg")
def export_voc_in_other_encodings(samples):
    encodings = {"train": "UTF-16", "valid": "GB2312", "test": "ISO-8859-1"}
    return {
        f"{s.directory}/{s.stem}.XML": format_voc(
            s, f'<?xml version="1.0" encoding="{encodings[s.directory]}"?>'
        ).encode(encodings[s.directory])
        for s in samples
    }


@register_export("{s.directory}/images/{s.stem}.jpg")
def export_label_studio_coco(samples):
    template = "..\\..\\label-studio\\media\\upload\\1\\{}.jpg"
    return {
        f"{name}/result.json": format_coco(group, template, (0, 1, 2), ignore=0)
        for name, group in group_samples(samples)
    }


@register_export("{s.directory}/images/{s.stem}.jpg")
def export_label_studio_yolo(samples):
    notes = json.dumps({"categories": [{"id": 0, "name": "zebra"}], "info": {"year": 2024}})
    files = {f"{name}/classes.txt": NAMES for name in SPLITS}
    files |= {f"{name}/notes.json": notes for name in SPLITS}
    return files | format_labels(samples, "{s.directory}/labels/{s.stem}.txt")


@register_export("{s.directory}/data/{s.stem}.jpg")
def export_fiftyone_coco(samples):
    return {
        f"{name}/labels.json": format_coco(group, ids=(90, 3, 17), convert_id=str)
        for name, group in group_samples(samples)
    }


@register_export("{s.directory}/images/{s.stem}.jpg")
def export_utf16_coco_with_float_ids(samples):
    return {
        f"{name}/annotations/all.json": format_coco(group, convert_id=float).encode("utf-16")
        for name, group in group_samples(samples)
    }


@register_export("{s.directory}_images/{s.stem}.jpg")
def export_kaggle_bbox_strings(samples):
    row = '{s.stem},64,48,"[{x}, {y}, {w}, {h}]",camera_1,{label}'
    files = {
        f"{name}.csv": format_table(group, "image_id,width,height,bbox,source,variety", row)
        for name, group in group_samples(samples)
    }
    return files | {"sample_submission.csv": "image_id,bbox\n1,0 0 9 9"}


@register_export("{s.directory}/{s.stem}.jpg")
def export_csv_with_row_ids(samples):
    row = "{i},{s.directory}\\{s.stem}.jpg,{label},{x},{x2},{y},{y2}"
    return {"boxes.csv": format_table(samples, "id,name,cell_type,xmin,xmax,ymin,ymax", row)}


@register_export("{s.directory}/{s.stem}.jpg")
def export_csv_of_quadrilaterals(samples):
    row = "{s.directory}/{s.stem}.jpg,{x},{y},{x2},{y},{x2},{y2},{x},{y2},{label}"
    return {"boxes.csv": format_table(samples, "fname,x1,y1,x2,y2,x3,y3,x4,y4,label", row)}


@register_export("{s.directory}/{s.stem}.jpg")
def export_headerless_csv_with_sizes(samples):
    row = "{s.stem}.jpg,{x},{y},{x2},{y2},{label},64,48"
    return {
        f"annotations/annotations_{name}.csv": format_table(group, "", row)
        for name, group in group_samples(samples)
    }


@register_export("{s.directory}/data/{s.stem}.jpg")
def export_open_images(samples):
    header = "ImageID,Source,LabelName,Confidence,XMin,XMax,YMin,YMax,IsOccluded,IsGroupOf"
    row = "{s.stem},xclick,{label},1,{x},{x2},{y},{y2},0,-1"
    scale = (WIDTH, HEIGHT) * 2
    samples = [
        s._replace(boxes=[(i, *map(float.__truediv__, box, scale)) for i, *box in s.boxes])
        for s in samples
    ]
    return {
        f"{name}/labels/detections.csv": format_table(group, header, row)
        for name, group in group_samples(samples)
    }

"""Select the columns of a table that has one box in each row."""

import re
from collections.abc import Sequence
from typing import Literal, NamedTuple

from pixelrail.data.sources.manifest_columns import PATH_NAMES, find_column
from pixelrail.data.sources.manifest_paths import has_image_suffix, take_sample
from pixelrail.data.sources.manifest_table import Table
from pixelrail.data.sources.split_columns import normalize_column_name
from pixelrail.schema.errors import DataRejectedError

type Convention = Literal["corners", "top_left", "center", "unspecified", "quadrilateral"]

# Names after `normalize_column_name`, in order of precedence.
IMAGE_NAMES = (
    *(*PATH_NAMES, "imagename", "imagefile", "imgpath", "imgname", "img", "frame"),
    *("imageid", "imgid", "id", "name"),
)
LABEL_NAMES = (
    *("label", "class", "classname", "labelname", "category", "categoryname", "labels"),
    *("name", "type", "species", "classid", "categoryid", "labelid"),
)
LABEL_WORD = re.compile("label|class|categor|target|defect|(type|object|tag|cls)s?(name)?$")
# Columns that may differ between the boxes of one image, and are not their classes.
ATTRIBUTE_WORD = re.compile(
    "id$|^is|source|annotat|author|pose|occlu|trunc|time|date|creat|updat|note|comment|attrib"
)
POSITION_NAMES: dict[Convention, tuple[str, ...]] = {
    "center": ("xcenter ycenter", "centerx centery", "cx cy", "xc yc"),
    "top_left": ("xmin ymin", "left top", "x1 y1"),
    "unspecified": ("x y",),
}
COORDINATE_NAMES: dict[str, Convention] = {
    **dict.fromkeys(("x1 y1 x2 y2 x3 y3 x4 y4", "x0 y0 x1 y1 x2 y2 x3 y3"), "quadrilateral"),
    **dict.fromkeys(("xmin ymin xmax ymax", "x1 y1 x2 y2", "x0 y0 x1 y1"), "corners"),
    **dict.fromkeys(("minx miny maxx maxy", "left top right bottom", "xtl ytl xbr ybr"), "corners"),
    **{
        f"{position} {size}": convention
        for convention, positions in POSITION_NAMES.items()
        for position in positions
        for size in ("w h", "width height")
    },
}


class Coordinates(NamedTuple):
    columns: Sequence[int]  # one per number, or one that has all four
    convention: Convention


def find_coordinates(names: Sequence[str]) -> Coordinates | None:
    keys = list(map(normalize_column_name, names))
    if {"x3", "y3"} <= set(keys) and ("x5" in keys or ("x0" in keys) == ("x4" in keys)):
        keys = [re.sub(r"^[xy]\d+$", "", key) for key in keys]  # keypoints
    for prefix in ("bbox", "box", ""):
        for pattern, convention in COORDINATE_NAMES.items():
            if all(prefix + name in keys for name in pattern.split()):
                return Coordinates([keys.index(prefix + n) for n in pattern.split()], convention)
    return Coordinates([keys.index("bbox")], "top_left") if "bbox" in keys else None


def find_image_column(table: Table, names: Sequence[str]) -> int:
    """Prefer a column of file names, because one named `id` or `frame` may number the rows."""
    sample = [cells for _, cells in take_sample(table.records)]
    file_columns = [
        name if 2 * sum(has_image_suffix(cells[index]) for cells in sample) > len(sample) else ""
        for index, name in enumerate(names)
    ]
    candidates = file_columns if any(file_columns) else names
    column = find_column(candidates, IMAGE_NAMES)
    return next((i for i, name in enumerate(candidates) if name), 0) if column is None else column


def find_label_column(table: Table, names: Sequence[str], image_column: int) -> int | None:
    """Without a known name, select the only text column that differs within an image."""
    if (column := find_column(names, LABEL_NAMES)) is not None:
        return column
    keys = {index: normalize_column_name(name) for index, name in enumerate(names) if name}
    candidates = [index for index, key in keys.items() if LABEL_WORD.search(key)] or [
        index
        for index, key in keys.items()
        if not ATTRIBUTE_WORD.search(key) and _has_box_categories(table, index, image_column)
    ]
    if len(candidates) > 1:
        raise DataRejectedError(
            f"{table.path}: the classes of the boxes may be in the column "
            f"{' or '.join(f'`{names[index]}`' for index in candidates)}. Rename one to `label`."
        )
    return next(iter(candidates), None)


def _has_box_categories(table: Table, column: int, image_column: int) -> bool:
    pairs = {(cells[image_column], cells[column]) for _, cells in table.records if cells[column]}
    images, values = ({pair[index] for pair in pairs} for index in (0, 1))
    is_text = all(re.match(r"[^\W\d]", value) for value in values)
    is_flag = {value.lower() for value in values} <= {"true", "false", "yes", "no", "nan"}
    return is_text and not is_flag and len(images) < len(pairs) >= 2 * len(values)

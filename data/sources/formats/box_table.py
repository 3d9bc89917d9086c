"""Parse a CSV or TSV file that has one box in each row."""

import re
from collections.abc import Sequence

from pixelrail.data.annotations import shapes
from pixelrail.data.sources.formats.base import AnnotatedImage, DatasetFiles
from pixelrail.data.sources.formats.box_columns import (
    IMAGE_NAMES,
    Coordinates,
    find_coordinates,
    find_image_column,
    find_label_column,
)
from pixelrail.data.sources.formats.pairing import ReferenceResolver, find_file_split
from pixelrail.data.sources.listing import MANIFEST_SUFFIXES
from pixelrail.data.sources.manifest_columns import find_column
from pixelrail.data.sources.manifest_paths import has_image_suffix
from pixelrail.data.sources.manifest_table import MAX_PREAMBLE_ROWS, Table, read_table
from pixelrail.data.sources.split_columns import resolve_split
from pixelrail.schema.errors import DataRejectedError, UnlabeledImageError

FORMAT_NAME = "CSV"
DEFAULT_LABEL = "object"
SUBMISSION_FILE = re.compile(r"(?i)submi[^/]*$")
SCORE = re.compile(r"0?[.,]\d*[1-9]")  # ground truth has 0 or 1
HEADERLESS_ROW = re.compile(
    r"(?im)^[^,\n]{1,300}\.(jpe?g|png|tiff?|bmp)(, ?-?[\d.]+){4},[^,\n]+(,\d+,\d+\r?)?$"
)
# keras-retinanet's and Roboflow's columns. SKU-110K adds the image's size.
HEADERLESS_NAMES = ("path", "x1", "y1", "x2", "y2", "label", "image_width", "image_height")


def parse_box_table(files: DatasetFiles) -> list[AnnotatedImage]:
    images, resolver = [], ReferenceResolver(files)
    names = files.find_files(MANIFEST_SUFFIXES, is_box_table)
    # A competition's sample submission has placeholder boxes.
    for name in [n for n in names if files.selected_file or not SUBMISSION_FILE.search(n)]:
        table = read_table(f"{files.root}/{name}", _is_header, lambda row: has_image_suffix(row[0]))
        is_headerless = table.names[0] == "column 1"
        columns = HEADERLESS_NAMES[: len(table.names)] if is_headerless else table.names
        if coordinates := find_coordinates(columns):
            parsed = _parse_table(name, table, columns, coordinates)
            resolver.resolve_images(name, parsed)
            images += parsed
    return images


def is_box_table(head: str) -> bool:
    rows = [re.split("[,;\t|]", line) for line in head.splitlines()[:MAX_PREAMBLE_ROWS]]
    has_files = any(has_image_suffix(cell.strip(' "')) for row in rows for cell in row)
    is_headerless = bool(rows) and has_image_suffix(rows[0][0])
    return (is_headerless and bool(HEADERLESS_ROW.search(head))) or any(
        _is_header(row) and (has_files or find_column(row, IMAGE_NAMES) is not None) for row in rows
    )


def _is_header(names: Sequence[str]) -> bool:
    return find_coordinates(names) is not None


def _parse_table(
    name: str, table: Table, names: Sequence[str], coordinates: Coordinates
) -> list[AnnotatedImage]:
    unused = ["" if index in coordinates.columns else each for index, each in enumerate(names)]
    image_column = find_image_column(table, unused)
    unused[image_column] = ""
    label = find_label_column(table, unused, image_column)
    width, height, split, group, crowd = (
        find_column(unused, known_names)
        for known_names in (
            ("imagewidth", "imgwidth", "width"),
            ("imageheight", "imgheight", "height"),
            ("split", "subset", "set"),
            ("group",),
            ("iscrowd", "isgroupof", "difficult"),
        )
    )
    table.require_single_lines([image_column, *coordinates.columns])
    coordinate_cells = (cell for each in coordinates.columns for cell in table.get_column(each))
    has_decimal_comma = table.delimiter != "," and any("," in cell for cell in coordinate_cells)
    images: dict[str, AnnotatedImage] = {}
    for line, cells in table.records:
        row: dict[int | None, str] = {None: "", **dict(enumerate(cells))}
        reference = cells[image_column]
        image = images.setdefault(reference, AnnotatedImage(FORMAT_NAME, name, reference))
        image.split = resolve_split({"split": row[split]}, f"{table.path}, line {line}")
        image.group = row[group] or None
        with image.record_errors(f"line {line}"):
            if corners := _parse_corners(cells, coordinates, has_decimal_comma):
                text = DEFAULT_LABEL if label is None else row[label]
                image.shapes.append(shapes.create_box(text, corners, shapes.parse_flag(row[crowd])))
            image.size = shapes.parse_size(row[width], row[height]) or image.size
    values = [x for each in images.values() for shape in each.shapes for x in shape.bounds or ()]
    is_normalized = bool(values) and max(values) <= 2
    if is_normalized and coordinates.convention == "unspecified":
        raise DataRejectedError(
            f"{table.path} has normalized boxes, whose x and y may be a corner or the center. "
            "Name those columns `xmin` and `ymin`, or `x_center` and `y_center`."
        )
    scores = find_column(names, ("score", "confidence", "conf"))
    is_predicted = scores is not None and any(map(SCORE.match, table.get_column(scores)))
    for image in images.values():
        image.is_normalized, image.is_predicted = is_normalized, is_predicted
        if not values and find_file_split(name) in ("eval", "test"):
            error = UnlabeledImageError(f"{image.origin} has no boxes. Excluded.")
            image.error = image.error or error
    return list(images.values())


def _parse_corners(
    cells: Sequence[str], coordinates: Coordinates, has_decimal_comma: bool
) -> list[float]:
    """Return nothing for a row without coordinates, which states that the image has no object."""
    texts = [cells[index] for index in coordinates.columns]
    if len(texts) == 1:
        texts = re.findall(r"[^\s,\[\]()]+", texts[0])
    elif has_decimal_comma:
        if any("." in text for text in texts):
            raise ValueError("a coordinate has a point, but others have a decimal comma")
        texts = [text.replace(",", ".") for text in texts]
    if all(text.lower() in ("", "nan") for text in texts):
        return []
    if len(texts) != max(4, len(coordinates.columns)):
        raise ValueError(f"`bbox` has {len(texts)} values instead of x, y, width and height")
    values = list(map(shapes.parse_number, texts))
    if coordinates.convention == "quadrilateral":
        return [select(values[axis::2]) for select in (min, max) for axis in (0, 1)]
    if coordinates.convention == "corners":
        return values
    x, y, width, height = values
    if coordinates.convention == "center":
        x, y = x - width / 2, y - height / 2
    return [x, y, x + width, y + height]

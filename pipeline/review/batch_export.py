"""Copy the selected images to a directory, with the pre-annotations of each annotation tool."""

import json
import posixpath
import re
from collections.abc import Sequence
from typing import Any, NamedTuple

from upath import UPath

from pixelrail.data.images.validation import ValidatedImage, read_image_file, validate_image
from pixelrail.data.images.visualization import encode_thumbnail
from pixelrail.modules.review import cvat_writer, label_studio_writer
from pixelrail.modules.tasks.registry import get_task
from pixelrail.pipeline.review.result import DISPLAYED_ROW_COUNT, SELECTION_COLUMNS
from pixelrail.runtime import progress
from pixelrail.runtime.concurrency import map_in_threads
from pixelrail.runtime.filesystem import write_atomically
from pixelrail.serving.model import Model

SUFFIXES_BY_MAGIC = {b"\xff\xd8": "jpg", b"\x89P": "png", b"RI": "webp", b"II": "tif", b"MM": "tif"}
MAX_STEM_LENGTH = 60


class SelectedImage(NamedTuple):
    name: str
    path: str
    uncertainty: float


def export_batch(
    images: Sequence[SelectedImage], model: Model, directory: UPath
) -> tuple[list[dict[str, Any]], dict[str, str]]:
    """Return the rows of the result, and the thumbnails of the first by image id."""
    card, task, thumbnails = model.card, get_task(model.card.task), {}
    kind, classes = task.review.annotation_kind, card.classes

    def export_image(rank: int) -> tuple[dict[str, Any], Any, Any]:
        name, path, uncertainty = images[rank - 1]
        image = validate_image(read_image_file(path, card.limits), card.limits)
        outputs, size = model.predict(image.content).to_outputs(), (image.width, image.height)
        annotation, file = task.review.create_preannotation(outputs, card), _name_copy(name, image)
        write_atomically(directory / "images" / file, image.content)
        if rank <= DISPLAYED_ROW_COUNT:
            thumbnails[image.id] = encode_thumbnail(image.content, spec=card.preprocessing)
        text = task.predictions.format_summary(outputs, classes)
        cells = rank, name, text, round(float(uncertainty), 4), f"images/{file}", image.id
        return (
            dict(zip(SELECTION_COLUMNS, cells, strict=True)),
            label_studio_writer.create_task(f"images/{file}", size, annotation, kind, classes),
            cvat_writer.create_image(file, size, annotation, kind, classes),
        )

    with progress.show_bar("Exporting images"):
        results = map_in_threads(export_image, range(1, len(images) + 1))
        rows, tasks, elements = map(list, zip(*results, strict=True))
    files = {
        "cvat.xml": cvat_writer.format_document(elements, kind, classes),
        "cvat-labels.json": json.dumps(cvat_writer.list_labels(kind, classes)).encode(),
        "label-studio.json": json.dumps(tasks).encode(),
        "label-studio-config.xml": label_studio_writer.format_config(kind, classes),
    }
    for file_name, content in files.items():
        write_atomically(directory / file_name, content)
    return rows, thumbnails


def _name_copy(name: str, image: ValidatedImage) -> str:
    """Return a unique name that no tool has to escape, with the suffix of the validated format."""
    stem = re.sub(r"[^A-Za-z0-9]+", "_", posixpath.splitext(posixpath.basename(name))[0])
    return f"{stem[:MAX_STEM_LENGTH]}_{image.id[:12]}.{SUFFIXES_BY_MAGIC[image.content[:2]]}"

"""Write detections as a COCO dataset file."""

import contextlib
import itertools
import json
import os
import shutil
import tempfile
from collections.abc import Callable, Iterator, Sequence
from typing import IO

from pixelrail.modules.tasks.annotation_writer import AnnotatedImage, AnnotationWriter
from pixelrail.runtime.filesystem import is_local, open_atomically
from pixelrail.schema.errors import UsageError

HEADER = b'{"info": {"description": "Predicted by Pixelrail"},\n'


class CocoWriter(AnnotationWriter):
    """Streams the file, which appears only when it is complete. Ids start at 1."""

    def __init__(self, path: str, classes: Sequence[str]) -> None:
        super().__init__(path, classes)
        if path == "-" or (self.path.exists() and not self.path.is_file()):
            raise UsageError("--coco takes a file. For standard output, use --json.")
        if self.path.exists():
            with self.path.open("rb") as file:
                if file.read(len(HEADER)) not in (HEADER, b""):
                    raise UsageError(
                        f"{path} exists, and this command did not write it. "
                        "Pass --coco another path."
                    )

    @contextlib.contextmanager
    def open_writer(self, job_name: str) -> Iterator[Callable[[AnnotatedImage], None]]:
        category_ids = {name: number for number, name in enumerate(self.classes, 1)}
        image_ids, annotation_ids = itertools.count(1), itertools.count(1)

        def write_image(image: AnnotatedImage) -> None:
            size = {"width": image.width, "height": image.height}
            image_id, file_name = next(image_ids), self._get_file_name(image.path)
            _append_object(file, image_id, file_name=file_name, **size)
            columns = (image.fields[key] for key in ("boxes", "labels", "scores"))
            for (x1, y1, x2, y2), label, score in zip(*columns, strict=True):
                _append_object(
                    annotations,
                    next(annotation_ids),
                    image_id=image_id,
                    category_id=category_ids[label],
                    bbox=[x1, y1, round(x2 - x1, 2), round(y2 - y1, 2)],
                    area=round((x2 - x1) * (y2 - y1), 2),
                    iscrowd=0,
                    score=score,
                )

        with open_atomically(self.path, job_name) as file, tempfile.TemporaryFile() as annotations:
            file.write(HEADER + b'"categories": [')
            for name, category_id in category_ids.items():
                _append_object(file, category_id, name=name)
            file.write(b'],\n"images": [')
            yield write_image
            file.write(b'],\n"annotations": [')
            annotations.seek(0)
            shutil.copyfileobj(annotations, file)
            file.write(b"]}\n")

    def _get_file_name(self, image_path: str) -> str:
        """Return the path relative to the COCO file, if both are on one file system."""
        if is_local(self.path) and "://" not in image_path:
            return os.path.relpath(image_path, self.path.parent.path)
        return image_path.removeprefix(f"{self.path.parent}/")


def _append_object(file: IO[bytes], object_id: int, **fields: object) -> None:
    separator = "\n" if object_id == 1 else ",\n"
    file.write((separator + json.dumps({"id": object_id, **fields})).encode())

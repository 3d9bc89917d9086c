"""Write detections as YOLO label files."""

import contextlib
import posixpath
from collections.abc import Callable, Iterator, Sequence

from pixelrail.modules.tasks.annotation_writer import AnnotatedImage, AnnotationWriter
from pixelrail.runtime.filesystem import write_atomically
from pixelrail.runtime.hashing import compute_digest
from pixelrail.schema.errors import UsageError

CLASSES_FILE = "classes.txt"
# A label file has no room for a marker, so this lists a digest of each file that was written.
DIGESTS_FILE = ".pixelrail-yolo"


class YoloWriter(AnnotationWriter):
    """Replaces only the unmodified files that it wrote for the same image and classes."""

    def __init__(self, path: str, classes: Sequence[str]) -> None:
        super().__init__(path, classes)
        if self.path.is_file():
            raise UsageError(f"{path} is a file. Pass --yolo a directory.")
        self._class_list = "".join(f"{' '.join(name.splitlines())}\n" for name in classes).encode()
        # Another class list would change the meaning of the label files that are not replaced.
        file = self.path / CLASSES_FILE
        if file.exists() and file.read_bytes().splitlines() != self._class_list.splitlines():
            raise UsageError(f"{file} lists other classes. Pass --yolo another directory.")

    @contextlib.contextmanager
    def open_writer(self, job_name: str) -> Iterator[Callable[[AnnotatedImage], None]]:
        digests_path = self.path / DIGESTS_FILE
        digests = set(digests_path.read_text().split() if digests_path.exists() else ())
        indices = {name: index for index, name in enumerate(self.classes)}
        sources = {CLASSES_FILE: "the class list"}

        def write_image(image: AnnotatedImage) -> None:
            name = f"{posixpath.splitext(image.relative_path)[0]}.txt"
            file, content = self.path / name, _format_labels(image, indices)
            if sources.setdefault(name, image.path) != image.path:
                raise UsageError(
                    f"{image.path} and {sources[name]} both need {file}. Rename the image, or "
                    "use --coco FILE."
                )
            if file.exists() and (old := file.read_bytes()) != content:
                if (digest := _compute_file_digest(old, image)) not in digests:
                    raise UsageError(
                        f"{file} was edited, or this command did not write it for this image. "
                        "Pass --yolo another directory."
                    )
                digests.remove(digest)
            write_atomically(file, content)
            digests.add(_compute_file_digest(content, image))

        if not (self.path / CLASSES_FILE).exists():
            write_atomically(self.path / CLASSES_FILE, self._class_list)
        try:
            yield write_image
        finally:
            write_atomically(digests_path, "\n".join(sorted(digests)).encode())


def _compute_file_digest(content: bytes, image: AnnotatedImage) -> str:
    return compute_digest(content, ascii(image.path))[:16]


def _format_labels(image: AnnotatedImage, indices: dict[str, int]) -> bytes:
    """Return a line per box: the class index, then the center and the size as fractions."""
    lines, sides = [], (image.width, image.height) * 2
    for (x1, y1, x2, y2), label in zip(image.fields["boxes"], image.fields["labels"], strict=True):
        pixels = (x1 + x2) / 2, (y1 + y2) / 2, x2 - x1, y2 - y1
        fractions = (f"{value / side:.6f}" for value, side in zip(pixels, sides, strict=True))
        lines.append(f"{indices[label]} {' '.join(fractions)}\n")
    return "".join(lines).encode()

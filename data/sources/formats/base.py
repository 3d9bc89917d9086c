"""What the parser of an annotation format is given and what it returns."""

import contextlib
import functools
import json
import posixpath
import re
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any
from xml.etree.ElementTree import Element, ParseError

from defusedxml import DefusedXmlException, ElementTree

from pixelrail.data.annotations.shapes import Shape
from pixelrail.data.sources.listing import decode_text, escape_name, open_file
from pixelrail.data.sources.manifest_paths import take_sample
from pixelrail.data.sources.path_index import normalize_file_name
from pixelrail.schema.errors import InvalidImageError

HEAD_SIZE = 2**16  # the bytes from which a file's format is recognized
SAMPLE_SIZE = 8  # of the files with one suffix in one directory
XML_ENCODING = re.compile(rb"""\s*<\?xml[^>]*encoding=["']([\w-]+)""")


@dataclass
class AnnotatedImage:
    """What one annotation file says about one image."""

    format_name: str
    file: str  # the annotation file, relative to the root
    reference: str = ""  # the image, as that file names it
    path: str | None = None  # the image file that was found
    content: bytes | None = None  # the embedded image, if no file was found
    shapes: list[Shape] = field(default_factory=list)
    tags: list[str] = field(default_factory=list)
    has_unsupported_shapes: bool = False  # such as keypoints: the image is not a negative
    size: tuple[int, int] | None = None  # (width, height)
    is_normalized: bool = False
    is_listed: bool = False  # whether `file` describes several images
    is_predicted: bool = False  # whether `file` has the scores of a model
    categories: tuple[str, ...] = ()  # all that are declared for the dataset
    split: str | None = None
    group: str | None = None
    error: InvalidImageError | None = None

    @property
    def origin(self) -> str:
        return f"{self.format_name} file {escape_name(self.file)}"

    @contextlib.contextmanager
    def record_errors(self, position: str = "") -> Iterator[None]:
        """Store a parsing error of the block, so that only this image is skipped."""
        try:
            with convert_errors(self.origin + (position and f", {position}")):
                yield
        except InvalidImageError as error:
            self.error = self.error or error


@dataclass
class DatasetFiles:
    """The files under `root`, by relative name."""

    root: str
    images: Sequence[str]  # including those that `data.exclude` matches
    other_files: Sequence[str]
    selected_file: str | None = None  # the annotation file that `data.path` names
    _heads: dict[str, str] = field(default_factory=dict)

    def has_image(self, name: str) -> bool:
        """Return whether a file is named after an image, as `a.txt` or `a.jpg.txt` is."""
        return normalize_file_name(get_stem(name)) in self._image_stems

    @functools.cached_property
    def _image_stems(self) -> set[str]:
        names = list(map(normalize_file_name, self.images))
        return {*map(get_stem, names), *map(posixpath.basename, names)}

    def find_files(self, suffixes: tuple[str, ...], is_format: Callable[[str], Any]) -> list[str]:
        """Return the files whose head satisfies `is_format`, in sampled directories that have one.

        A directory with a file per image is sampled, because other datasets have sidecar files too.
        """
        names = [self.selected_file] if self.selected_file else self.other_files
        found = []
        for group in group_by_directory([n for n in names if n.lower().endswith(suffixes)]):
            unpaired = [name for name in group if not self.has_image(name)]
            sample = {*take_sample(group, SAMPLE_SIZE), *take_sample(unpaired, 2 * SAMPLE_SIZE)}
            if any(is_format(self.read_head(name, cache=True)) for name in sorted(sample)):
                found += [name for name in group if is_format(self.read_head(name))]
        return found

    def list_corrupt_siblings(self, names: Sequence[str]) -> list[str]:
        """Return the unrecognized files that are located and named as the per-image `names` are."""
        kinds = {(posixpath.dirname(name), posixpath.splitext(name)[1]) for name in names}
        return [
            name
            for name in sorted(set(self.other_files).difference(names))
            if (posixpath.dirname(name), posixpath.splitext(name)[1]) in kinds
            and not self.selected_file
            and self.has_image(name)
        ]

    def read_head(self, name: str, cache: bool = False) -> str:
        """Return the start of a file as text, which is empty if the file is unreadable."""
        head = self._heads.get(name, "")
        with contextlib.suppress(OSError):
            if name not in self._heads:
                head = decode_text(self.read_bytes(name, HEAD_SIZE), "replace")
        if cache:
            self._heads[name] = head
        return head

    def read_bytes(self, name: str, size: int = -1) -> bytes:
        with open_file(f"{self.root}/{name}") as file:
            return file.read(size)

    def read_lines(self, name: str) -> list[str]:
        return [line.strip() for line in decode_text(self.read_bytes(name)).splitlines()]

    def read_json(self, name: str) -> Any:
        return json.loads(self.read_bytes(name))

    def read_xml(self, name: str) -> Element:
        content = self.read_bytes(name)
        try:
            text = decode_text(content)
        except UnicodeError:
            # Tools on Windows write paths in the system's code page, often without declaring it.
            declared = XML_ENCODING.match(content)
            text = content.decode(declared[1].decode() if declared else "utf-8", "replace")
        root: Element = ElementTree.fromstring(text.lstrip())
        return root


type FormatParser = Callable[[DatasetFiles], list[AnnotatedImage]]


def get_stem(name: str) -> str:
    return posixpath.splitext(posixpath.basename(name))[0]


def group_by_directory(names: Sequence[str]) -> list[list[str]]:
    groups = defaultdict(list)
    for name in names:
        groups[posixpath.dirname(name)].append(name)
    return list(groups.values())


@contextlib.contextmanager
def convert_errors(origin: str) -> Iterator[None]:
    """Raise what a malformed document causes as an `InvalidImageError` that names `origin`."""
    try:
        yield
        return
    except KeyError as error:
        cause = f"the field `{error.args[0]!s:.40}` is missing"
    except (json.JSONDecodeError, ParseError) as error:
        cause = f"the syntax is invalid ({error})"
    except DefusedXmlException:
        cause = "it declares XML entities, which are unsafe to expand"
    except UnicodeError:
        cause = "it is not UTF-8"
    except RecursionError:
        cause = "it is nested too deeply"
    except OSError as error:
        cause = f"it cannot be read ({error.strerror})"
    except (TypeError, AttributeError, LookupError, ArithmeticError) as error:
        cause = f"a field has the wrong type or length ({error!s:.100})"
    except ValueError as error:
        cause = f"{error!s:.300}"
    message = f"{origin}: {cause}. Correct the file, or export it again."
    raise InvalidImageError(message.encode(errors="backslashreplace").decode())

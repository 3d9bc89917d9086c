"""List the files of a local or bucket directory, without hidden and system files."""

import codecs
import os
import posixpath
import re
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import BinaryIO, cast

from upath import UPath

from pixelrail.runtime.google_cloud import create_data_path
from pixelrail.schema.output_directory import FORMAT_MARKER_FILE

IGNORED_NAMES = frozenset(
    {"__macosx", "__pycache__", "@eadir", "$recycle.bin", "thumbs.db"}
    | {"lost+found", "system volume information"}
)
IMAGE_SUFFIXES = frozenset(
    {".jpg", ".jpeg", ".jpe", ".jfif", ".mpo", ".png", ".apng", ".webp", ".gif", ".bmp"}
    | {".tif", ".tiff", ".heic", ".heif", ".hif", ".avif"}
    | {".jxl", ".jp2", ".ppm", ".pgm", ".pbm", ".pnm"}  # listed so that validation rejects them
)
MANIFEST_SUFFIXES = (".csv", ".tsv")
# Datasets have one of these per image, so sniffing them all would be slow in a bucket.
SIDECAR_SUFFIXES = frozenset(
    {".txt", ".xml", ".xmp", ".json", ".mat", ".npy", ".csv", ".md"}
    | {".yaml", ".yml", ".names", ".cache"}
)


def find_image_paths(paths: Iterable[str | os.PathLike[str]]) -> Iterator[str]:
    """Yield each file in `paths` as given, and the images under each directory."""
    for path in map(str, paths):
        if UPath(path).is_dir():
            yield from filter(is_image, (posixpath.join(path, name) for name in walk_files(path)))
        else:
            yield path


def walk_files(
    root: str, *, skipped_outputs: list[str] | None = None, exclude: re.Pattern[str] | None = None
) -> Iterator[str]:
    """Yield the relative paths of the files under `root`, sorted by name.

    Args:
        root: A local directory or a bucket URL.
        skipped_outputs: Receives the path of each output directory under `root`, which is skipped.
        exclude: Matches the names of top-level entries to skip.
    """
    if "://" in root:
        names = _walk_bucket(UPath(root), exclude)
    else:
        resolved = Path(root).resolve()
        names = _walk_disk(resolved, "", resolved, frozenset(resolved.parents), exclude)
    for name in names:
        if not name.endswith("/"):
            yield name
        elif skipped_outputs is not None:
            skipped_outputs.append(f"{root}/{name.removesuffix('/')}")


def is_image(path: str) -> bool:
    """Return whether a file has an image suffix or magic bytes. It is validated later."""
    suffix = posixpath.splitext(path)[1].lower()
    if suffix in IMAGE_SUFFIXES or suffix in SIDECAR_SUFFIXES:
        return suffix in IMAGE_SUFFIXES
    # Imported lazily, because listing most directories needs no Pillow.
    from pixelrail.data.codecs.registry import MAGIC_LENGTH, sniff_format

    try:
        with open_file(path) as file:
            return bool(sniff_format(file.read(MAGIC_LENGTH)))
    except OSError:
        return False


def open_file(path: str) -> BinaryIO:
    return cast(BinaryIO, create_data_path(path).open("rb")) if "://" in path else open(path, "rb")


def decode_text(content: bytes, errors: str = "strict") -> str:
    """Decode UTF-8 or, after its BOM, the UTF-16 that Windows PowerShell writes."""
    is_utf16 = content.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE))
    return content.decode("utf-16", "replace") if is_utf16 else content.decode("utf-8-sig", errors)


def escape_name(name: str) -> str:
    """Escape the bytes of a file name that are not UTF-8, so that JSON can store it."""
    if name.isascii():
        return name  # not a copy, which every row would hold
    # JSON can spell a surrogate that stands for no byte.
    name = re.sub(r"[\ud800-\udc7f\udd00-\udfff]", lambda match: ascii(match[0])[1:-1], name)
    return name.encode(errors="surrogateescape").decode(errors="backslashreplace")


def _is_ignored(name: str) -> bool:
    return name.startswith(".") or name.lower() in IGNORED_NAMES


def _walk_disk(
    directory: Path,
    prefix: str,
    root: Path,
    ancestors: frozenset[Path],
    exclude: re.Pattern[str] | None = None,
) -> Iterator[str]:
    """Yield each file, and each output directory with a trailing slash."""
    with os.scandir(directory) as scan:
        entries = sorted(scan, key=lambda entry: entry.name)
    if any(entry.name == FORMAT_MARKER_FILE for entry in entries) and prefix:
        yield prefix
        return
    ancestors |= {directory}
    for entry in entries:
        if _is_ignored(entry.name) or (exclude and exclude.fullmatch(entry.name)):
            continue
        if os.path.isdir(entry):
            child = Path(os.path.realpath(entry))
            if child not in ancestors and not (entry.is_symlink() and _is_walked(child, root)):
                yield from _walk_disk(child, f"{prefix}{entry.name}/", root, ancestors)
        elif entry.is_symlink() or entry.is_file():  # a broken link is reported as missing
            yield prefix + entry.name


def _is_walked(path: Path, root: Path) -> bool:
    """Return whether the walk lists `path` anyway, so a link to it would add duplicates."""
    return path.is_relative_to(root) and not any(map(_is_ignored, path.relative_to(root).parts))


def _walk_bucket(root: UPath, exclude: re.Pattern[str] | None) -> Iterator[str]:
    root.fs.invalidate_cache()  # a notebook's process may have cached an earlier listing
    start = len(root.path.rstrip("/")) + 1
    names = [path[start:] for path in root.fs.find(root.path) if not path.endswith("/")]
    outputs = tuple(
        name.removesuffix(FORMAT_MARKER_FILE)
        for name in names
        if name.endswith(f"/{FORMAT_MARKER_FILE}")
    )
    files = [name for name in names if name and not name.startswith(outputs)]
    for name in sorted([*files, *outputs], key=lambda name: name.split("/")):
        parts = name.split("/")
        if not any(map(_is_ignored, parts)) and not (exclude and exclude.fullmatch(parts[0])):
            yield name

"""Atomic file writes, on a local disk or in an object store, and downloads from the latter."""

import contextlib
import functools
import hashlib
import os
import shutil
import tempfile
import uuid
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import BinaryIO, cast

from upath import UPath

DRAFT_PATTERN = r"\.[0-9a-f]{32}\.draft"  # the name of a file that is being written


def is_local(path: UPath) -> bool:
    return path.protocol in ("", "file")


def get_user_cache_directory() -> Path:
    return Path(os.environ.get("XDG_CACHE_HOME") or os.path.expanduser("~/.cache"), "pixelrail")


def write_atomically(path: UPath, content: bytes) -> None:
    """Replace `path` with `content`. An interrupted write leaves `path` unchanged."""
    if is_local(path):
        with open_atomically(path, uuid.uuid4().hex) as file:
            file.write(content)
    else:
        path.fs.pipe_file(path.path, content)  # an open file would commit on an exception


@contextlib.contextmanager
def open_atomically(path: UPath, writer_id: str) -> Iterator[BinaryIO]:
    """Yield a temporary file that replaces `path` on a normal exit.

    Concurrent writers need distinct `writer_id`s. A retry with the same one reuses, and so
    removes, the temporary file that a killed process left.
    """
    if not is_local(path):
        with tempfile.NamedTemporaryFile() as local_file:
            yield cast(BinaryIO, local_file)
            local_file.flush()
            path.fs.put_file(local_file.name, path.path)
        return
    path.parent.mkdir(parents=True, exist_ok=True)
    digest = hashlib.sha256(os.fsencode(f"{path.name}/{writer_id}")).hexdigest()
    temporary_path = path.with_name(f".{digest[:32]}.draft")
    try:
        temporary_path.unlink(missing_ok=True)
        with open(temporary_path.path, "xb") as file:
            yield file
        os.replace(temporary_path.path, path.path)
    finally:
        temporary_path.unlink(missing_ok=True)


def list_files(directory: UPath) -> list[str]:
    """Return the relative paths of the files under `directory`, without directory markers."""
    directory.fs.invalidate_cache()  # another client, such as TensorFlow's, may have written them
    paths = directory.fs.find(directory.path)
    prefix = f"{directory.path.rstrip('/')}/"
    return [path[len(prefix) :] for path in paths if path.startswith(prefix) and path[-1] != "/"]


def download_files(directory: UPath, names: Iterable[str]) -> Path:
    """Return a local directory with copies of these files, which lasts until the process exits."""
    versions = [(name, directory.fs.ukey((directory / name).path)) for name in sorted(names)]
    key = hashlib.sha256(repr((str(directory), versions)).encode()).hexdigest()
    target = Path(_get_download_root().name, key)
    for name, _ in versions:
        if ".." not in Path(name).parts and not (path := target / name.lstrip("/")).exists():
            writer = open_atomically(UPath(path), uuid.uuid4().hex)
            with (directory / name).open("rb") as source, writer as file:
                shutil.copyfileobj(source, file)
    return target


@functools.cache
def _get_download_root() -> tempfile.TemporaryDirectory[str]:
    return tempfile.TemporaryDirectory(prefix="pixelrail-")

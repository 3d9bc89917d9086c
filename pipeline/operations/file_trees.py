"""List, measure and delete the files under a path, without following a symlink."""

import shutil
from collections import Counter
from collections.abc import Iterator

from upath import UPath

from pixelrail.runtime.filesystem import is_local


def is_unused(files: list[UPath], cutoff_time: float) -> bool:
    return bool(files) and all(f.fs.modified(f.path).timestamp() < cutoff_time for f in files)


def iterate_children(path: UPath) -> Iterator[UPath]:
    """Skip symlinks, which may point outside the output directory."""
    if path.is_dir() and not path.is_symlink():
        yield from (child for child in sorted(path.iterdir()) if not child.is_symlink())


def iterate_files(path: UPath) -> Iterator[UPath]:
    if path.is_file() and not path.is_symlink():
        yield path
    for child in iterate_children(path):
        yield from iterate_files(child)


def delete_tree(path: UPath) -> None:
    if is_local(path) and path.is_dir():
        shutil.rmtree(path.path)  # removes symlinks without following them
        return
    for file in list(iterate_files(path)):
        file.fs.rm_file(file.path)


def count_freed_bytes(files: list[UPath], link_counts: Counter[int]) -> int:
    """Count a hard-linked file, which runs may share, only at its last link."""
    byte_count = 0
    for stat in (file.stat() for file in files):
        link_counts[stat.st_ino] += 1
        byte_count += stat.st_size if link_counts[stat.st_ino] >= stat.st_nlink else 0
    return byte_count

"""Recognize Pixelrail's files in a cache directory, and evict the least recently used."""

import contextlib
import posixpath
import re
from typing import Any

from upath import UPath

from pixelrail.data.storage.shards import INDEX_FILE
from pixelrail.runtime.filesystem import DRAFT_PATTERN

# Ownership is decided by the path, because a corrupt file must remain removable.
ENTRY_PATTERN = re.compile(r"([^/]+/)?[0-9a-f]{2}/[0-9a-f]{32}\.pixelrail")
STORE_FILE_PATTERN = re.compile(
    rf"[^/]+/[0-9a-f]{{16}}/(([0-9a-f]{{32}}|index)\.pixelrail|{DRAFT_PATTERN})"
)
# Entries without a checksum, which are never read, and temporary files of interrupted writes.
LEFTOVER_PATTERN = re.compile(
    rf"(answers|features|measures|pixels)/[0-9a-f]{{2}}/([0-9a-f]{{32}}|{DRAFT_PATTERN})"
)
MAX_ENTRY_DEPTH = 3


def is_cache_entry(relative_path: str) -> bool:
    """Return whether Pixelrail wrote the file at this path, relative to the cache directory."""
    patterns = ENTRY_PATTERN, STORE_FILE_PATTERN, LEFTOVER_PATTERN
    return any(pattern.fullmatch(relative_path) for pattern in patterns)


def trim_cache(root: UPath, max_bytes: float) -> None:
    """Delete the least recently used files under `root` until the rest fit in `max_bytes`.

    A shard was last used with its store's index. Other files are neither counted nor deleted.
    """
    root.fs.invalidate_cache()
    entries = {
        path: entry
        for path, entry in root.fs.find(root.path, maxdepth=MAX_ENTRY_DEPTH, detail=True).items()
        if is_cache_entry(path.removeprefix(f"{root.path}/")) and not entry.get("islink")
    }
    excess_bytes = sum(entry["size"] for entry in entries.values()) - max_bytes
    if excess_bytes <= 0:
        return

    def get_last_use(path: str) -> tuple[Any, Any]:
        index = entries.get(posixpath.join(posixpath.dirname(path), INDEX_FILE), entries[path])
        return max(index["mtime"], entries[path]["mtime"]), entries[path]["mtime"]

    for path in sorted(entries, key=get_last_use):
        if excess_bytes <= 0:
            return
        with contextlib.suppress(FileNotFoundError):  # another run may share a linked cache
            root.fs.rm_file(path)
        excess_bytes -= entries[path]["size"]

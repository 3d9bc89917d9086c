"""The file formats of a store: immutable shards, and the index that merges their tables.

A shard is its entries' contents, a table with a row per entry, and the row count. It is named by
the digest of the table, which has each content's CRC. The index file can be rebuilt from them.
"""

import functools
import hashlib
import itertools
import json
import posixpath
import re
import struct
import uuid
from bisect import bisect_left, bisect_right
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping
from typing import NamedTuple

import google_crc32c
from upath import UPath

from pixelrail.runtime.filesystem import open_atomically
from pixelrail.runtime.hashing import KEY_SIZE
from pixelrail.runtime.lazy_sequences import FileBackedList

FILE_SUFFIX = ".pixelrail"
INDEX_FILE = f"index{FILE_SUFFIX}"
SHARD_PATTERN = re.compile(r"[0-9a-f]{32}\.pixelrail")
ROW = struct.Struct(f"<{KEY_SIZE}s4I")
ROW_TYPE = [("key", f"S{KEY_SIZE}"), ("shard_index", "<u4"), ("location", "V12")]
COUNT = struct.Struct("<I")
BLOCK_SIZE = 128 * ROW.size
PARTITION_COUNT = 64  # the index is sorted one partition of the keys at a time


class Entry(NamedTuple):
    key: bytes
    shard_index: int  # in `ShardIndex.versions`
    offset: int
    length: int
    crc: int


class ShardIndex:
    """The rows of all shards, sorted by key, in a temporary file. A lookup reads one block.

    It imports no NumPy, since a run without changes needs nothing else from it.
    """

    def __init__(self, versions: Mapping[str, str], blocks: Iterable[bytes] = ()) -> None:
        self.versions = versions  # size and mtime, by shard name
        self.blocks = FileBackedList(blocks)
        self._first_keys = [block[:KEY_SIZE] for block in self.blocks]

    def find_entries(self, key: bytes) -> Iterator[Entry]:
        start = max(bisect_left(self._first_keys, key) - 1, 0)
        for index in range(start, bisect_right(self._first_keys, key, start)):
            block, offset = self.blocks[index], -1
            while (offset := block.find(key, offset + 1)) >= 0:
                if offset % ROW.size == 0:
                    yield Entry(*ROW.unpack_from(block, offset))

    def write(self, directory: UPath) -> None:
        header = f"{json.dumps(self.versions)}\n".encode()
        with open_atomically(directory / INDEX_FILE, uuid.uuid4().hex) as file:
            file.write(_compute_checksum(header, self.blocks) + header)
            file.writelines(self.blocks)


def write_shard(directory: UPath, contents: Mapping[bytes, bytes]) -> str:
    """Write `contents`, which is by key, and return the shard's name."""
    table, offset = bytearray(), 0
    for key, content in contents.items():
        table += ROW.pack(key, 0, offset, len(content), google_crc32c.value(content))
        offset += len(content)
    name = _compute_name(table)
    with open_atomically(directory / name, uuid.uuid4().hex) as file:
        file.writelines((*contents.values(), table, COUNT.pack(len(contents))))
    return name


def read_table(path: UPath) -> list[Entry]:
    """Return a shard's entries, or none if it was deleted or its table is corrupt."""
    try:
        (count,) = COUNT.unpack(path.fs.cat_file(path.path, -COUNT.size))
        table = path.fs.cat_file(path.path, -COUNT.size - count * ROW.size)[: -COUNT.size]
    except (FileNotFoundError, struct.error):
        return []
    is_valid = _compute_name(table) == path.name
    return [Entry(*row) for row in ROW.iter_unpack(table)] if is_valid else []


def read_intact_entries(path: UPath) -> Iterator[tuple[Entry, bytes]]:
    """Yield each entry whose content has its CRC."""
    entries = read_table(path)
    shard = path.read_bytes() if entries else b""
    for entry in entries:
        content = shard[entry.offset : entry.offset + entry.length]
        if google_crc32c.value(content) == entry.crc:
            yield entry, content


def list_shards(directory: UPath) -> dict[str, str]:
    """Return each shard's version, by name."""
    directory.fs.invalidate_cache(directory.path)  # other processes write shards
    try:
        files = directory.fs.ls(directory.path, detail=True)
    except FileNotFoundError:
        return {}
    return {
        name: f"{file['size']} {file.get('mtime')}"
        for file in sorted(files, key=lambda file: file["name"])
        if SHARD_PATTERN.fullmatch(name := posixpath.basename(file["name"]))
    }


def load_index(directory: UPath) -> ShardIndex:
    """Return the index of the shards that exist now. A shard that was modified is verified."""
    versions, stored = list_shards(directory), _read_index(directory)
    if stored and stored.versions == versions:
        return stored
    return ShardIndex(versions, _sort_rows(_read_tables(directory, versions, stored)))


def _read_tables(
    directory: UPath, versions: Mapping[str, str], stored: ShardIndex | None
) -> Iterator[bytes]:
    """Yield the rows of the shards in `versions`, from `stored` if the shard is unchanged."""
    import numpy as np

    known = stored or ShardIndex({})
    positions = {pair: index for index, pair in enumerate(versions.items())}
    new_indices = np.array([positions.pop(pair, -1) for pair in known.versions.items()], int)
    for blocks in itertools.batched(known.blocks, 512, strict=False):
        rows = np.frombuffer(b"".join(blocks), ROW_TYPE)
        rows = rows[new_indices[rows["shard_index"]] >= 0]
        rows["shard_index"] = new_indices[rows["shard_index"]]
        yield rows.tobytes()
    for (name, _), shard_index in positions.items():
        if stored and name not in stored.versions:
            entries = read_table(directory / name)
        else:
            entries = [entry for entry, _ in read_intact_entries(directory / name)]
        yield b"".join(ROW.pack(entry.key, shard_index, *entry[2:]) for entry in entries)


def _sort_rows(tables: Iterable[bytes]) -> Iterator[bytes]:
    """Yield the blocks of an index. Keys are digests, so their first byte divides them evenly."""
    import numpy as np

    parts, part_indices = FileBackedList(), defaultdict(list)
    for table in tables:
        rows = np.frombuffer(table, ROW_TYPE)
        partitions = np.frombuffer(table, np.uint8)[:: ROW.size] // (256 // PARTITION_COUNT)
        for partition in set(partitions.tolist()):
            part_indices[partition].append(parts.append(rows[partitions == partition].tobytes()))
    for _, indices in sorted(part_indices.items()):
        rows = np.frombuffer(b"".join(map(parts.__getitem__, indices)), ROW_TYPE)
        content = rows[np.argsort(rows["key"], kind="stable")].tobytes()
        yield from (content[i : i + BLOCK_SIZE] for i in range(0, len(content), BLOCK_SIZE))


def _read_index(directory: UPath) -> ShardIndex | None:
    """Return None if the index file is corrupt."""
    try:
        with (directory / INDEX_FILE).open("rb") as file:
            checksum, header = file.read(COUNT.size), file.readline()
            index = ShardIndex({}, iter(functools.partial(file.read, BLOCK_SIZE), b""))
    except FileNotFoundError:
        return ShardIndex({})
    if not header or checksum != _compute_checksum(header, index.blocks):
        return None
    index.versions = json.loads(header)
    return index


def _compute_checksum(header: bytes, blocks: Iterable[bytes]) -> bytes:
    return COUNT.pack(functools.reduce(google_crc32c.extend, blocks, google_crc32c.value(header)))


def _compute_name(table: bytes | bytearray) -> str:
    return hashlib.sha256(table).hexdigest()[:32] + FILE_SUFFIX

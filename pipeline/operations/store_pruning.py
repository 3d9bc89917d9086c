"""Find the entries of the stores that no kept artifact refers to."""

import re
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Set

from upath import UPath

from pixelrail.data.storage import shards
from pixelrail.data.storage.records import INDEX_FILE_PREFIX, read_all_splits
from pixelrail.runtime.filesystem import DRAFT_PATTERN

DATA_FILE_PATTERN = re.compile(rf"{shards.SHARD_PATTERN.pattern}|{DRAFT_PATTERN}")


def collect_live_keys(artifacts: Iterable[UPath]) -> dict[str, set[bytes]]:
    """Return the keys that the records of `artifacts` refer to, by store directory."""
    keys = defaultdict[str, set[bytes]](set)
    for artifact in artifacts:
        for record in read_all_splits(artifact, INDEX_FILE_PREFIX):
            for directory, key in record.list_keys():
                keys[directory].add(key)
    return dict(keys)


def count_dead_bytes(shard: UPath, live_keys: Set[bytes]) -> int:
    """Return the bytes that compacting `shard` frees."""
    entries = shards.read_table(shard)
    if not any(entry.key in live_keys for entry in entries):
        return shard.stat().st_size
    return sum(entry.length + shards.ROW.size for entry in entries if entry.key not in live_keys)


def iterate_dead_shards(
    live_keys: Mapping[str, Set[bytes]], directory: UPath, cutoff_time: float
) -> Iterator[tuple[UPath, int]]:
    """Yield each shard with dead bytes. One written since `cutoff_time` may resume a killed run."""
    keys = live_keys.get(str(directory), set())
    for file in sorted(directory.glob("*")):
        if DATA_FILE_PATTERN.fullmatch(file.name):
            is_old = file.fs.modified(file.path).timestamp() < cutoff_time
            if is_old and (byte_count := count_dead_bytes(file, keys)):
                yield file, byte_count

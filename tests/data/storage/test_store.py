import pickle
import random
import shutil

import pytest
from upath import UPath

from pixelrail.data.sources.tfrecord import encode_example, encode_record
from pixelrail.data.storage import store as store_module
from pixelrail.data.storage.records import IndexRecord, read_split, write_index
from pixelrail.data.storage.shards import list_shards
from pixelrail.data.storage.store import ShardStore
from pixelrail.runtime.filesystem import write_atomically
from pixelrail.runtime.hashing import compute_key
from pixelrail.schema.errors import PixelrailError


@pytest.fixture(params=["disk", "bucket"])
def root(request, tmp_path):
    return UPath(tmp_path if request.param == "disk" else f"memory://{tmp_path.name}")


@pytest.mark.parametrize("seed", range(3))
def test_store_matches_dictionary_under_random_writers_and_deletions(root, monkeypatch, seed):
    monkeypatch.setattr(store_module, "BLOCK_SIZE", 64)
    generator, store, by_shard = random.Random(seed), ShardStore(root), {}
    # Keys that end in zeros must not be confused with each other.
    keys = [generator.randbytes(generator.choice([1, 16])).ljust(16, b"\0") for _ in range(200)]
    contents = {key: generator.randbytes(generator.randrange(200)) for key in keys}
    for _ in range(12):
        writer, written = pickle.loads(pickle.dumps(store)), generator.sample(keys, 20)
        for key in written:
            writer.put(key, contents[key])
        writer.flush()
        (name,) = list_shards(root).keys() - by_shard.keys()
        by_shard[name] = written
        if generator.random() < 0.3:
            (root / (name := generator.choice(list(by_shard)))).unlink()
            del by_shard[name]
        store.commit()
        live = {key for written in by_shard.values() for key in written}
        assert [store.get(key) for key in keys] == [
            contents[k] if k in live else None for k in keys
        ]


def test_store_put_starts_new_shard_at_size_limit(root, monkeypatch):
    monkeypatch.setattr(store_module, "MAX_SHARD_BYTES", 100)
    store = ShardStore(root)
    for index in range(10):
        store.put(str(index), bytes(30))
    assert len(list_shards(root)) == 2


def test_store_writes_nothing_unless_writable(root):
    with ShardStore(root / "store", writable=False) as store:
        store.put("key", b"content")
    assert not (root / "store").exists()


def write_artifact(root):
    with ShardStore(root / "store") as store:
        store.put("image", encode_example({"image": b"content"}))
    record = IndexRecord({"id": b"1"}, {str(store.directory): compute_key("image")})
    write_index(root / "node/examples/1", "train", [record])
    return root / "node/examples/1"


def test_read_split_merges_stored_entries(root):
    assert list(read_split(write_artifact(root), "train")) == [{"id": b"1", "image": b"content"}]


def test_read_split_follows_moved_directory_and_names_missing_store(tmp_path):
    write_artifact(UPath(tmp_path / "old"))
    (tmp_path / "old").rename(tmp_path / "new")
    artifact = UPath(tmp_path / "new/node/examples/1")
    assert next(read_split(artifact, "train"))["image"] == b"content"
    shutil.rmtree(tmp_path / "new/store")
    with pytest.raises(PixelrailError, match="new/store has a missing or corrupt entry"):
        next(read_split(artifact, "train"))


def test_read_split_reads_records_without_references(root):
    fields = {"id": b"1", "image": b"content"}
    write_atomically(root / "Split-train/photos-00000.tfrecord", encode_record(fields))
    assert list(read_split(root, "train")) == [fields]


def test_store_finds_every_key_across_index_blocks(tmp_path):
    for writer in range(3):  # each repeats half of the previous one's keys
        with ShardStore(UPath(tmp_path)) as store:
            for index in range(500 * writer, 500 * writer + 1000):
                store.put(f"key {index}", str(index).encode())
    store = ShardStore(UPath(tmp_path), writable=False)
    expected = [str(index).encode() for index in range(2000)]
    assert [store.get(f"key {index}") for index in range(2010)] == expected + [None] * 10

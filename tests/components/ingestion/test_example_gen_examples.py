"""The ExampleGens of examples/example_gens.py, run as real TFX nodes."""

import importlib
import json
from collections import Counter
from pathlib import Path

import fastavro
import pyarrow.parquet
import pytest
from data_nodes import run_data_nodes
from image_datasets import make_config, make_image

pytestmark = pytest.mark.slow

EXAMPLES = Path(__file__).parents[3] / "examples"


@pytest.fixture
def ingest_files(tmp_path, monkeypatch):
    monkeypatch.syspath_prepend(EXAMPLES)
    (tmp_path / "data").mkdir()

    def run_example_gen(file_format):
        module = importlib.import_module("example_gens")
        example_gen = module.create_example_gen(file_format, str(tmp_path / "data"))
        return run_data_nodes(make_config(tmp_path / "data"), tmp_path / "out", example_gen)

    return run_example_gen


def test_parquet_example_gen_reads_hugging_face_layout(ingest_files, tmp_path):
    features = {
        "image": {"_type": "Image"},
        "label": {"names": ["owl", "cat"], "_type": "ClassLabel"},
    }
    metadata = {"huggingface": json.dumps({"info": {"features": features}})}
    for split, seeds in {
        "train": range(30),
        "validation": range(30, 40),
        "test": range(40, 52),
    }.items():
        images = [{"bytes": make_image(seed), "path": f"{seed}.jpg"} for seed in seeds]
        labels = [-1 if seed >= 48 else seed % 2 for seed in seeds]
        table = pyarrow.table({"image": images, "label": labels}, metadata=metadata)
        pyarrow.parquet.write_table(table, tmp_path / f"data/{split}-00000-of-00001.parquet")
    result = ingest_files("parquet")
    counts = result.read_audit().counts
    assert (counts.train, counts.eval, counts.test, counts.skipped) == (30, 10, 8, 0)
    for row in result.read_examples().values():
        seed = int(row["name"].decode().rpartition("(")[2].removesuffix(".jpg)"))
        assert row["label"] == (b"owl", b"cat")[seed % 2]


def test_avro_example_gen_reads_image_bytes_and_label_zero(ingest_files, tmp_path):
    fields = [{"name": "image", "type": "bytes"}, {"name": "label", "type": "int"}]
    rows = [{"image": make_image(seed), "label": int(seed < 20)} for seed in range(50)]
    with (tmp_path / "data/rows.avro").open("wb") as file:
        fastavro.writer(file, {"type": "record", "name": "Row", "fields": fields}, rows)
    examples = ingest_files("avro").read_examples()
    assert Counter(row["label"] for row in examples.values()) == {b"0": 30, b"1": 20}

"""Train on Parquet or Avro files that contain the images.

python example_gens.py parquet DIRECTORY    files as Hugging Face stores an image dataset
python example_gens.py avro DIRECTORY       records with `image` (bytes) and `label`

TFX's own executors for these formats decode bytes as text, and drop the label 0.
"""

import json
import posixpath
import re
import sys
from collections.abc import Callable, Iterator
from typing import Any, BinaryIO

import apache_beam as beam
import fastavro
import pyarrow.parquet
import tensorflow as tf
from apache_beam.io import fileio
from tfx.components.example_gen.base_example_gen_executor import BaseExampleGenExecutor
from tfx.components.example_gen.component import FileBasedExampleGen
from tfx.dsl.components.base.executor_spec import BeamExecutorSpec
from tfx.proto.example_gen_pb2 import Input

from pixelrail.pipeline import load_config, run

type Row = dict[str, Any]

SPLIT_PATTERN = re.compile(r"(train|validation|valid|val|test)\b")  # starts a file's name
UNLABELED = -1  # how Hugging Face hides the labels of a test set


def read_parquet_rows(file: BinaryIO) -> Iterator[Row]:
    """Unpack each image's {bytes, path}, and replace a ClassLabel's index by its name."""
    table = pyarrow.parquet.ParquetFile(file)
    metadata = json.loads((table.schema_arrow.metadata or {}).get(b"huggingface", "{}"))
    features = metadata.get("info", {}).get("features", {})
    class_names = {key: each["names"] for key, each in features.items() if "names" in each}
    for batch in table.iter_batches(batch_size=64):
        for row in batch.to_pylist():
            if UNLABELED in map(row.get, class_names):
                continue
            labeled_keys = (key for key in class_names if row[key] is not None)
            row |= {key: class_names[key][row[key]] for key in labeled_keys}
            files = {k: v for k, v in row.items() if isinstance(v, dict) and "bytes" in v}
            file_name = next((each["path"] for each in files.values()), None)
            yield {"filename": file_name} | row | {k: v["bytes"] for k, v in files.items()}


def read_examples(
    file: fileio.ReadableFile, read_rows: Callable[[BinaryIO], Iterator[Row]]
) -> Iterator[tf.train.Example]:
    """Yield a file's rows with their scalar columns, and the split in the file's name."""
    split = SPLIT_PATTERN.match(posixpath.basename(file.metadata.path))
    with file.open() as stream:
        for row in read_rows(stream):
            example = tf.train.Example()
            for key, value in ({"split": split and split[0]} | row).items():
                if isinstance(value, str | int):
                    value = str(value).encode()
                if isinstance(value, bytes):
                    example.features.feature[key].bytes_list.value.append(value)
            yield example


class TableExecutor(BaseExampleGenExecutor):
    read_rows: Callable[[BinaryIO], Iterator[Row]]

    def GetInputSourceToExamplePTransform(self) -> beam.PTransform:
        read_rows = self.read_rows

        @beam.ptransform_fn
        def read_files(pipeline: beam.Pipeline, properties: Row, pattern: str) -> beam.PCollection:
            files = pipeline | fileio.MatchFiles(posixpath.join(properties["input_base"], pattern))
            return files | fileio.ReadMatches() | beam.FlatMap(read_examples, read_rows)

        return read_files


class ParquetExecutor(TableExecutor):
    read_rows = staticmethod(read_parquet_rows)


class AvroExecutor(TableExecutor):
    read_rows = staticmethod(fastavro.reader)


def create_example_gen(file_format: str, directory: str) -> FileBasedExampleGen:
    """Return an ExampleGen for the `*.parquet` or `*.avro` files in `directory`."""
    executor = {"parquet": ParquetExecutor, "avro": AvroExecutor}[file_format]
    files = Input(splits=[Input.Split(name="rows", pattern=f"*.{file_format}")])
    return FileBasedExampleGen(directory, files, custom_executor_spec=BeamExecutorSpec(executor))


if __name__ == "__main__":
    file_format, directory = sys.argv[1:]
    result = run(load_config(directory), example_gen=create_example_gen(file_format, directory))
    print(result.state, *result.reasons, sep="\n")
    sys.exit(result.exit_code)

"""Read the TFRecord files in a directory."""

import re
from collections.abc import Sequence

from pixelrail.data.sources.exclusion import Exclusion
from pixelrail.data.sources.readers.base import DataDirectory, Reading
from pixelrail.data.sources.source import RecordFile, RecordSource
from pixelrail.data.sources.tf_example import select_record_format
from pixelrail.data.sources.tfrecord import is_tfrecord, read_examples
from pixelrail.data.targets import TargetFormat
from pixelrail.schema.errors import DataRejectedError

# Matched too, so that a shard with a corrupt header is reported, not skipped.
SHARD_NAME = re.compile(r"\.tfrec(ords?)?(-\d+-of-\d+)?(\.gz)?$")


def read_tfrecords(directory: DataDirectory) -> Reading | None:
    root, links = directory.root, directory.broken_links
    names = [n for n in directory.other_files if SHARD_NAME.search(n) or is_tfrecord(f"{root}/{n}")]
    if not names:
        return None
    if links:
        raise DataRejectedError(*(f"{root}/{row.name}: {row.error}" for row in links))
    source = open_records(root, names, directory.formats, directory.exclusion)
    return Reading(source, f"TFRecord files, such as {names[0]}")


def open_records(
    directory: str, names: Sequence[str], formats: Sequence[TargetFormat], exclusion: Exclusion
) -> RecordSource:
    for name in names:
        for features in read_examples(path := f"{directory}/{name}"):
            record_format = select_record_format(features, path, formats)
            files = [RecordFile(directory, each, record_format, exclusion) for each in names]
            return RecordSource(record_format.targets, files)
    raise DataRejectedError(f"The TFRecord files in {directory} are empty. Write them again.")

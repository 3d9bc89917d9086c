"""What file names reveal about related images: augmented copies, video frames and capture order."""

import itertools
import posixpath
import re
from array import array
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

import numpy as np

from pixelrail.runtime.index_ordering import group_indices, sort_indices

ROBOFLOW_SUFFIX = re.compile(r"(_[A-Za-z]{3,4})?\.rf\.[0-9A-Za-z]{6,}$")
TRAILING_NUMBER = re.compile(r"(.*?)(?<!\d)(\d{1,18})\D*")
# `clip_frame0003`, `clipFrame3`, `clip.mp4-0003`, but not `timeframe3`.
VIDEO_PREFIX = re.compile(
    r"((?<![A-Za-z])(?i:frames?|frm)|Frame|[._](?i:mp4|mov|avi|mkv|webm|mts))[\W_]*$"
)


class ParsedName(NamedTuple):
    directory: str
    stem: str  # without Roboflow's suffix
    is_roboflow: bool
    prefix: str  # what precedes the stem's last number
    number: int | None

    @property
    def is_frame(self) -> bool:
        return self.number is not None and bool(VIDEO_PREFIX.search(self.prefix))


def parse_name(name: str) -> ParsedName:
    """Parse a path, or a TFRecord row's `FILE#N (PATH)`."""
    if row := re.fullmatch(r".*?#\d+(?: \((.*)\))?", name, re.DOTALL):
        name = row[1] or ""
    directory, file = posixpath.split(name)
    stem, suffix_count = ROBOFLOW_SUFFIX.subn("", posixpath.splitext(file)[0])
    numbered = TRAILING_NUMBER.fullmatch(stem)
    prefix, number = (numbered[1], int(numbered[2])) if numbered else (stem, None)
    return ParsedName(directory, stem, bool(suffix_count), prefix, number)


def pair_adjacent_names(names: Sequence[ParsedName]) -> np.ndarray:
    """Return [pairs, 2] indices of names adjacent by prefix, or by number within a directory.

    A copy is usually named after its original, and consecutive exposures by one counter.
    """
    indices = array("i", (index for index, name in enumerate(names) if name.stem))
    keys = (
        lambda index: ((name := names[index]).prefix, name.number or 0, name),
        lambda index: ((name := names[index]).directory, name.number or 0, name),
    )
    orders = (np.array(sort_indices(indices, key), np.int32) for key in keys)
    return np.concatenate([np.stack([order[:-1], order[1:]], axis=1) for order in orders])


def find_sequences(names: Sequence[ParsedName]) -> Iterator[Sequence[int]]:
    """Yield the indices of each numbered sequence, in order.

    A named video is one sequence across directories, unless they repeat its frame numbers.
    """

    def get_prefix(index: int) -> str | None:
        return None if (name := names[index]).number is None else name.prefix

    for indices in group_indices(range(len(names)), get_prefix):
        order = sort_indices(indices, lambda index: ((name := names[index]).number, name))
        if names[order[0]].is_frame and not _repeats_numbers(map(names.__getitem__, order)):
            yield order
            continue
        by_directory = defaultdict[str, array[int]](lambda: array("i"))
        for index in order:
            by_directory[names[index].directory].append(index)
        yield from (sequence for sequence in by_directory.values() if len(sequence) > 1)


def _repeats_numbers(sorted_names: Iterable[ParsedName]) -> bool:
    """Return whether one number occurs in two directories."""
    pairs = itertools.pairwise(sorted_names)
    return any(a.number == b.number and a.directory != b.directory for a, b in pairs)

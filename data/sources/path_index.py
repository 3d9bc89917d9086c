"""Index image files by the suffixes of their paths."""

import functools
import posixpath
import re
import unicodedata
from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from typing import NamedTuple, Self
from urllib.parse import unquote

from pixelrail.data.audit.splits import match_split_name

UPLOAD_PREFIX = re.compile(r"^[0-9a-f]{8}-")  # Label Studio adds it to an uploaded file's name


class PathMatch(NamedTuple):
    depth: int  # the number of trailing path components that are equal
    names: Sequence[str]


class PathIndex:
    """`list_names` returns relative paths. It is called once, at the first lookup."""

    def __init__(self, list_names: Callable[[], Sequence[str]]) -> None:
        self._list_names = functools.cache(list_names)
        self._subsets: dict[frozenset[str], Self] = {}

    def match_suffix(self, cell: str) -> PathMatch:
        # Label Studio's URL for a local file is `/data/local-files/?d=PATH`.
        *directories, name = split_path(unquote(cell.replace("?d=", "").partition("?")[0]))
        original = [*directories, UPLOAD_PREFIX.sub("", name)] if "upload" in directories else []
        for parts in (split_path(cell), [*directories, name], original):
            for start in range(len(parts)):
                if names := self._names_by_suffix.get(tuple(parts[start:])):
                    return PathMatch(len(parts) - start, names)
        return PathMatch(0, ())

    def select_splits(self, splits: Iterable[str]) -> Self:
        """Return the index of the files in directories that are named for one of `splits`."""
        key = frozenset(splits)

        def list_names() -> list[str]:
            return [n for n in self._list_names() if find_split_words(posixpath.dirname(n)) & key]

        return self._subsets.setdefault(key, type(self)(list_names))

    @functools.cached_property
    def _names_by_suffix(self) -> dict[tuple[str, ...], list[str]]:
        """Each file by every suffix of its path, with and without the extension."""
        index = defaultdict(list)
        for name in self._list_names():
            *directories, file_name = split_path(name)
            for last in {file_name, posixpath.splitext(file_name)[0]}:
                for start in range(len(directories) + 1):
                    index[*directories[start:], last].append(name)
        return index


def find_split_words(name: str) -> set[str]:
    words = re.findall("[A-Z]?[a-z]+|[A-Z]+", name)
    return set(filter(None, map(match_split_name, words)))


def split_path(path: str) -> list[str]:
    """Return the components, ignoring case and Unicode form as Windows and macOS do."""
    return re.split(r"[\\/]+", normalize_file_name(path))


def normalize_file_name(name: str) -> str:
    return unicodedata.normalize("NFC", name).lower()

"""Sequences of data that must not stay in memory."""

import operator
import os
import pickle
import tempfile
import weakref
from array import array
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any


class FileBackedList(Sequence[bytes]):
    """Byte strings in a temporary file. It is not memory-mapped: mapped pages count as resident."""

    def __init__(self, contents: Iterable[bytes] = ()) -> None:
        self._file = tempfile.TemporaryFile(buffering=0)  # noqa: SIM115
        weakref.finalize(self, self._file.close)
        self._offsets = array("Q", [0])
        for content in contents:
            self.append(content)

    def __len__(self) -> int:
        return len(self._offsets) - 1

    def __getitem__(self, index: Any) -> Any:
        start, end = self._offsets[index], self._offsets[index + 1]
        return os.pread(self._file.fileno(), end - start, start)

    def append(self, content: bytes) -> int:
        """Return the index of `content`."""
        if self._file.write(content) < len(content):
            raise OSError(f"{tempfile.gettempdir()} is full. Set TMPDIR to a larger disk.")
        self._offsets.append(self._offsets[-1] + len(content))
        return len(self) - 1


class FileBackedSequence[Item](Sequence[Item]):
    """Pickled items in a temporary file. Each access returns a new copy."""

    def __init__(self, items: Iterable[Item] = ()) -> None:
        self._contents = FileBackedList()
        for item in items:
            self.append(item)

    def __len__(self) -> int:
        return len(self._contents)

    def __getitem__(self, index: Any) -> Any:
        return pickle.loads(self._contents[index])

    def append(self, item: Item) -> int:
        """Return the index of `item`."""
        return self._contents.append(pickle.dumps(item))


def store_records[Record](records: Iterable[Record], record_type: Any) -> Sequence[Record]:
    """Move dataclasses or named tuples to a file, as plain tuples, which unpickle much faster."""
    stored = FileBackedSequence(map(operator.attrgetter(*record_type.__match_args__), records))
    return MappedSequence(lambda values: record_type(*values), stored)


class MappedSequence[Item, Result](Sequence[Result]):
    """Applies `function` on each access, so that only `items` is in memory. It has no slices."""

    def __init__(self, function: Callable[[Item], Result], items: Sequence[Item]) -> None:
        self._function, self._items = function, items

    def __len__(self) -> int:
        return len(self._items)

    def __getitem__(self, index: Any) -> Any:
        return self._function(self._items[index])

    def __iter__(self) -> Iterator[Result]:
        return map(self._function, self._items)

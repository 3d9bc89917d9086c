"""Mappings with an entry per image. An entry of a dict takes 100 bytes, besides its value."""

import copy
import itertools
from array import array
from bisect import bisect_left
from collections.abc import (
    Callable,
    Hashable,
    Iterable,
    Iterator,
    Mapping,
    MutableMapping,
    Sequence,
)
from typing import Any, Self

from pixelrail.runtime.index_ordering import sort_indices
from pixelrail.runtime.lazy_sequences import FileBackedSequence


class IndexMap[Value](MutableMapping[int, Value]):
    """Maps indices to values through a four-byte code each, and iterates in ascending order."""

    def __init__(
        self,
        encode: Callable[[Value], int],
        decode: Callable[[int], Value],
        items: Iterable[tuple[int, Value]] = (),
    ) -> None:
        self._encode, self._decode = encode, decode
        self._codes = array("I")  # each plus 1, so that 0 marks an absent index
        self.update(items)

    def __len__(self) -> int:
        return len(self._codes) - self._codes.count(0)

    def __bool__(self) -> bool:
        return any(self._codes)

    def __iter__(self) -> Iterator[int]:
        return itertools.compress(itertools.count(), self._codes)

    def __contains__(self, index: Any) -> bool:
        return 0 <= index < len(self._codes) and self._codes[index] > 0

    def __getitem__(self, index: int) -> Value:
        if index not in self:
            raise KeyError(index)
        return self._decode(self._codes[index] - 1)

    def __setitem__(self, index: int, value: Value) -> None:
        self._codes.extend(itertools.repeat(0, index + 1 - len(self._codes)))
        self._codes[index] = self._encode(value) + 1

    def __delitem__(self, index: int) -> None:
        self._codes[index] = 0

    def get(self, index: int, default: Any = None) -> Any:
        return self[index] if index in self else default  # noqa: SIM401

    def copy(self) -> Self:
        """Return an independent map that shares the stored values."""
        result = copy.copy(self)
        result._codes = self._codes[:]
        return result


def create_integer_map(items: Iterable[tuple[int, int]] = ()) -> IndexMap[int]:
    return IndexMap(int, int, items)


def create_category_map[Value](items: Iterable[tuple[int, Value]] = ()) -> IndexMap[Value]:
    """Return a map that holds each distinct value once."""
    values: list[Value] = []
    codes: dict[Value, int] = {}

    def encode(value: Value) -> int:
        if codes.setdefault(value, len(values)) == len(values):
            values.append(value)
        return codes[value]

    return IndexMap(encode, values.__getitem__, items)


def create_file_backed_map[Value](items: Iterable[tuple[int, Value]] = ()) -> IndexMap[Value]:
    values = FileBackedSequence[Value]()
    return IndexMap(values.append, values.__getitem__, items)


class SequenceMap[Key: Hashable, Value](Mapping[Key, Value]):
    """Maps distinct `keys` to `values`. Both may be lazy, since only hashes are in memory."""

    def __init__(self, keys: Sequence[Key], values: Sequence[Value]) -> None:
        self._keys, self._values, hashes = keys, values, array("q", map(hash, keys))
        self._indices = sort_indices(range(len(keys)), hashes.__getitem__)
        self._hashes = array("q", map(hashes.__getitem__, self._indices))

    def __len__(self) -> int:
        return len(self._keys)

    def __iter__(self) -> Iterator[Key]:
        return iter(self._keys)

    def __getitem__(self, key: Key) -> Value:
        start, end = (bisect_left(self._hashes, hash(key) + offset) for offset in (0, 1))
        for index in self._indices[start:end]:
            if self._keys[index] == key:
                return self._values[index]
        raise KeyError(key)

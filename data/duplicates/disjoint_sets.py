"""Connected components by union-find. SciPy's takes longer to import than `check` to start."""

from array import array
from collections.abc import Iterable, Sequence


class DisjointSets:
    """Sets of the integers below `size`. A set's root is its lowest member."""

    def __init__(self, size: int, linked: Iterable[Iterable[int]] = ()) -> None:
        self._parents = array("i", range(size))
        self.merge_all(linked)

    def find_root(self, member: int) -> int:
        parents = self._parents
        while parents[member] != member:
            parents[member] = member = parents[parents[member]]
        return member

    def merge(self, members: Iterable[int]) -> None:
        roots = set(map(self.find_root, members))
        lowest = min(roots, default=0)
        for root in roots:
            self._parents[root] = lowest

    def merge_all(self, linked: Iterable[Iterable[int]]) -> None:
        for members in linked:
            self.merge(members)

    def get_roots(self) -> Sequence[int]:
        return array("i", map(self.find_root, range(len(self._parents))))

    def copy(self) -> "DisjointSets":
        result = DisjointSets(0)
        result._parents = self._parents[:]
        return result

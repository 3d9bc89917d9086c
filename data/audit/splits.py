"""Assign each image to `train`, `eval` or `test`: by group, stratified by class, and stably."""

import functools
import hashlib
import itertools
from collections import Counter, defaultdict
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple, Self

from pixelrail.runtime.compact_maps import create_category_map
from pixelrail.runtime.index_ordering import group_indices
from pixelrail.schema.errors import DataRejectedError
from pixelrail.schema.records.dataset import SPLITS, Split

SPLIT_ALIASES: dict[str, Split] = {
    **dict.fromkeys(("train", "training", "trainval"), "train"),
    **dict.fromkeys(("eval", "evaluation", "val", "valid", "validation", "dev"), "eval"),
    **dict.fromkeys(("test", "testing"), "test"),
}
SPLIT_FRACTIONS: dict[Split, float] = {"train": 0.7, "eval": 0.15, "test": 0.15}
MIN_TESTED_CLASS_SIZE = 5
BALANCE_TOLERANCE = 0.2  # relative: a class with 12% to 18% in a held-out split is left as it is
BALANCE_PASSES = 3


class SplitMember(NamedTuple):
    id: str
    stratum: str | None = None
    split: str | None = None  # as the user gave it: one of SPLITS
    group: str | None = None  # the key that is hashed in place of `id`
    known_split: Split | None = None  # in the champion's data

    @property
    def key(self) -> str:
        return self.group or self.id


def match_split_name(name: str) -> Split | None:
    return SPLIT_ALIASES.get(name.strip().lower())


def parse_split(value: str | None, location: str) -> Split | None:
    """Read a `split` cell, which may be empty."""
    if value and not match_split_name(value):
        raise DataRejectedError(f"{location}: `{value}` is not a split. Write train, val or test.")
    return match_split_name(value or "")


def find_rarest_classes(image_classes: Mapping[int, frozenset[str]]) -> Mapping[int, str | None]:
    """Return each image's rarest class, or None if that is the rarest of too few to split."""
    counts = Counter(name for names in image_classes.values() for name in names)
    rarest = create_category_map(
        (row, min(sorted(names), key=counts.__getitem__, default=None))
        for row, names in image_classes.items()
    )
    common = {name for name, n in Counter(rarest.values()).items() if n >= MIN_TESTED_CLASS_SIZE}
    return create_category_map((row, n if n in common else None) for row, n in rarest.items())


def assign_splits(members: Sequence[SplitMember]) -> list[Split]:
    """Keep the user's splits, then the champion's. Hash the other groups, and balance classes."""
    given_splits = {member.split for member in members}
    # The gate requires `test`, so if only one held-out split is given, it becomes `test`.
    held_out: dict[str | None, Split] = {"eval": "eval" if "test" in given_splits else "test"}
    held_out["test"] = "test"
    supplied = {split for given, split in held_out.items() if given in given_splits}
    unsupplied = tuple(split for split in SPLITS if split not in supplied)

    groups: list[_Group] = []
    destinations: list[Split | _Group] = ["train"] * len(members)
    for indices in group_indices(range(len(members)), lambda i: members[i].key, min_size=1):
        grouped = {index: members[index] for index in indices}
        # An image without a split joins its group's. `max` prefers "train".
        group_split = max(member.split or "" for member in grouped.values())
        for index in indices:
            if split := held_out.get(grouped[index].split or group_split):
                destinations[index] = split
                del grouped[index]
        if grouped:
            groups.append(
                _Group.from_members(grouped.values(), unsupplied if group_split else SPLITS)
            )
            for index in grouped:
                destinations[index] = groups[-1]
    _Balancer(groups, _find_small_strata(members), unsupplied).balance_splits()
    return [each.split if isinstance(each, _Group) else each for each in destinations]


def _hash_key(key: str) -> int:
    return int.from_bytes(hashlib.sha256(key.encode(errors="surrogateescape")).digest()[:8])


def _find_small_strata(members: Iterable[SplitMember]) -> set[str]:
    ids = defaultdict[str, set[str]](set)
    for member in members:
        if member.stratum and len(ids[member.stratum]) < MIN_TESTED_CLASS_SIZE:
            ids[member.stratum].add(member.id)
    return {stratum for stratum, each in ids.items() if len(each) < MIN_TESTED_CLASS_SIZE}


def _count_strata(members: Iterable[SplitMember]) -> Counter[str | None]:
    """Return the number of distinct images in each stratum."""
    ids = defaultdict(set)
    for member in members:
        ids[member.stratum].add(member.id)
    return Counter({stratum: len(each) for stratum, each in ids.items()})


@functools.lru_cache(maxsize=4096)
def _intern_sizes(*items: tuple[str | None, int]) -> Counter[str | None]:
    """Most groups are one image, and so have equal counts."""
    return Counter(dict(items))


@functools.cache
def _intern_splits(splits: frozenset[Split | None]) -> tuple[Split, ...]:
    return tuple(filter(splits.__contains__, SPLITS))


@dataclass(slots=True)
class _Group:
    key_hash: int
    allowed: tuple[Split, ...]
    sizes: Counter[str | None]  # the distinct images by stratum
    known_splits: tuple[Split, ...]
    split: Split = "train"

    @classmethod
    def from_members(cls, members: Collection[SplitMember], allowed: tuple[Split, ...]) -> Self:
        known = _intern_splits(frozenset(member.known_split for member in members))
        sizes = _intern_sizes(*_count_strata(members).items())
        return cls(_hash_key(next(iter(members)).key), allowed, sizes, known)

    def choose_initial_split(self) -> Split:
        percentile = self.key_hash % 100
        hashed: Split = "train" if percentile < 70 else "eval" if percentile < 85 else "test"
        # Where the champion's data divided the group, the earliest split leaks nothing.
        split = next(iter(self.known_splits), hashed)
        return split if split in self.allowed else "train"


class _Balancer:
    """Moves groups that are not in the champion's data until each stratum is near 70/15/15."""

    def __init__(
        self, groups: Collection[_Group], small_strata: Collection[str], splits: Sequence[Split]
    ) -> None:
        self._held_out: list[Split] = [split for split in reversed(splits) if split != "train"]
        self._counts: Counter[tuple[str | None, Split]] = Counter()
        self._totals: Counter[str | None] = Counter()
        self._strata: dict[str | None, list[_Group]] = defaultdict(list)
        self._movable: list[_Group] = []
        groups = sorted(groups, key=lambda group: group.key_hash)
        groups.sort(key=lambda group: group.sizes.total(), reverse=True)  # a tuple key is larger
        for group in groups:
            if not group.known_splits and any(stratum in small_strata for stratum in group.sizes):
                group.allowed = ("train",)
            group.split = group.choose_initial_split()
            self._totals.update(group.sizes)
            for stratum, size in group.sizes.items():
                self._counts[stratum, group.split] += size
                self._strata[stratum].append(group)
            if not group.known_splits:
                self._movable.append(group)

    def balance_splits(self) -> None:
        for _ in range(BALANCE_PASSES):
            for group in self._movable:
                if not all(map(self._is_balanced, group.sizes)):
                    options = (group.split, *group.allowed)
                    self._move_group(
                        group, min(options, key=lambda to: self._compute_cost(group, to))
                    )
        priorities: list[Split] = ["train", *self._held_out]
        for stratum, split in itertools.product(sorted(self._strata, key=str), priorities):
            if not self._counts[stratum, split]:
                self._fill_split(stratum, split)

    def _is_balanced(self, stratum: str | None) -> bool:
        targets = {
            split: SPLIT_FRACTIONS[split] * self._totals[stratum] for split in self._held_out
        }
        return all(
            abs(self._counts[stratum, split] - target) <= max(BALANCE_TOLERANCE * target, 1)
            for split, target in targets.items()
        )

    def _compute_cost(self, group: _Group, destination: Split) -> float:
        """Return the chi-squared distance of held-out splits from their targets after a move."""
        cost = 0.0
        for (stratum, size), split in itertools.product(group.sizes.items(), self._held_out):
            target = SPLIT_FRACTIONS[split] * self._totals[stratum]
            change = size * ((split == destination) - (split == group.split))
            cost += (self._counts[stratum, split] + change - target) ** 2 / target
        return round(cost, 9)  # the order of a sum must not break a tie

    def _fill_split(self, stratum: str | None, split: Split) -> None:
        """Move into `split`, which lacks `stratum`, the smallest group that empties no other."""

        def can_move(group: _Group) -> bool:
            if split == "train":
                return True
            is_last = any(self._counts[each, group.split] == n for each, n in group.sizes.items())
            # A group that the champion's data divided cannot keep all its splits in any case.
            return split in group.allowed and len(group.known_splits) != 1 and not is_last

        if candidates := list(filter(can_move, self._strata[stratum])):
            cheapest = min(
                candidates, key=lambda each: (len(each.known_splits), each.sizes.total())
            )
            self._move_group(cheapest, split)

    def _move_group(self, group: _Group, destination: Split) -> None:
        for stratum, size in group.sizes.items():
            self._counts[stratum, group.split] -= size
            self._counts[stratum, destination] += size
        group.split = destination

"""Adjust the splits of data in which one class is only for evaluation."""

from collections import Counter
from collections.abc import Sequence

from pixelrail.data.audit.splits import SplitMember
from pixelrail.runtime.lazy_sequences import FileBackedSequence
from pixelrail.schema.records.dataset import Split

MIN_TEST_GROUPS = 3


def hold_out_stratum(
    members: Sequence[SplitMember], splits: Sequence[Split], stratum: str
) -> list[Split]:
    """Return `splits` with no member of `stratum` in `train`, and with the others in `test` too."""
    is_test_given = any(member.split in ("eval", "test") for member in members)
    if is_test_given:
        splits = _supplement_test(members, splits, stratum)
    pairs = zip(members, splits, strict=True)
    own = [(member, split) for member, split in pairs if member.stratum == stratum]
    moved = [member for member, split in own if split == "train"]
    sizes, moved_groups = Counter(split for _, split in own), {member.group for member in moved}
    trained_groups = {
        member.group
        for member, split in zip(members, splits, strict=True)
        if split == "train" and member.stratum != stratum and member.group in moved_groups
    }
    destinations: dict[str | None, Split] = {}
    # Those that the champion knows come first, and keep their splits.
    for member in sorted(moved, key=lambda each: (each.known_split in (None, "train"), each.id)):
        destination: Split = "test" if sizes["test"] <= sizes["eval"] else "eval"
        if is_test_given or member.group in trained_groups:
            destination = "eval"
        elif member.known_split and member.known_split != "train":
            destination = member.known_split
        sizes[destinations.setdefault(member.group, destination)] += 1
    return [
        destinations[member.group] if split == "train" and member.stratum == stratum else split
        for member, split in zip(members, splits, strict=True)
    ]


def _supplement_test(
    members: Sequence[SplitMember], splits: Sequence[Split], stratum: str
) -> list[Split]:
    """Move half of the groups that `eval` took from `train` to a given `test` that lacks them.

    That is, if `test` has only `stratum`, or mostly copies of images in the other splits.
    """
    others = (pair for pair in zip(members, splits, strict=True) if pair[0].stratum != stratum)
    pairs = FileBackedSequence(others)
    tested = {member.group for member, split in pairs if split == "test"}
    independent = tested.difference(member.group for member, split in pairs if split != "test")
    if len(independent) >= max(MIN_TEST_GROUPS, len(tested) / 2):
        return list(splits)
    ungiven = FileBackedSequence(pair for pair in pairs if pair[0].split not in ("eval", "test"))
    known = {m.group for m, _ in ungiven if m.known_split in ("train", "eval")}
    moved = {m.group for m, _ in ungiven if m.known_split == "test"} - known
    moved.update(sorted({m.group for m, s in ungiven if s == "eval"} - known, key=str)[1::2])
    return [
        "test" if member.group in moved and member.split != "eval" else split
        for member, split in zip(members, splits, strict=True)
    ]

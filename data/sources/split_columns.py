"""Recognize the manifest columns and TFRecord features that assign splits, and read them."""

import functools
import re
from collections import Counter
from collections.abc import Mapping

from pixelrail.data.audit.splits import match_split_name, parse_split
from pixelrail.schema.errors import DataRejectedError
from pixelrail.schema.records.dataset import SPLITS, Split

# Normalized names. Apart from `split`, each may also be a slice, so its values decide.
SPLIT_NAME_PATTERN = re.compile(
    r"(data|dataset|image|ml|train(val|valid)?test|trainval)?"
    r"(splits?|set|subset|partition|dataset|usage|use|purpose|phase|stage|fold|mode)(name|type)?"
    r"|train(val|valid)?test|trainval"
)
FLAG_NAME_PATTERN = re.compile(r"is(\w+?)(set|split|image|img)?")
BOOLEANS = {
    **dict.fromkeys(("true", "t", "yes", "y", "1", "1.0"), True),
    **dict.fromkeys(("false", "f", "no", "n", "0", "0.0"), False),
}
# When flags leave a choice: `is_valid: false` is train, and `is_train: false` is test.
SPLIT_PREFERENCE: tuple[Split, ...] = ("train", "test", "eval")


def is_split_candidate(name: str) -> bool:
    """Return whether a column of this name may assign splits."""
    return bool(SPLIT_NAME_PATTERN.fullmatch(normalize_column_name(name)) or _get_flag_split(name))


def is_split_column(
    name: str, value_counts: Counter[str], path: str, *, is_shard: bool = False
) -> bool:
    """Decide from its values whether a candidate column assigns splits or is a slice.

    Args:
        name: A name for which `is_split_candidate` is true.
        value_counts: The number of rows with each value.
        path: The file, for error messages.
        is_shard: Whether the file may contain a single split of a larger dataset.

    Raises:
        DataRejectedError: The values fit both interpretations.
    """
    if normalize_column_name(name) == "split":
        return True
    values = [value.lower() for value in value_counts.elements() if value]
    if flag_split := _get_flag_split(name):
        if not values or not BOOLEANS.keys() >= set(values):
            return False
        true_count = sum(BOOLEANS[value] for value in values)
        if is_shard or flag_split == "train" or true_count <= value_counts.total() / 2:
            return True
        if true_count == value_counts.total():
            return False
        if normalize_column_name(name) == "isvalid":
            raise DataRejectedError(
                f"{path}: `{name}` is true in {true_count} of {value_counts.total()} rows, so it "
                "may mark usable rows and not the validation split. Rename the column to "
                "`is_val` if it marks the split, or to another name if it does not."
            )
        return True
    splits = Counter(map(match_split_name, values))
    if None not in splits:
        return bool(splits)
    # A misspelled split must fail in `resolve_split`, and not turn the column into a slice.
    return splits["train"] > len(values) / 2 or ("train" in splits and len(splits) > 2)


def resolve_split(
    cells: Mapping[str, str], location: str, default: str | None = None
) -> str | None:
    """Return the split on which a row's split columns agree, or `default` if all are empty."""
    cells = {name: value for name, value in cells.items() if value}
    if not cells:
        return default
    allowed: set[str | None] = set(SPLITS)
    for name, value in cells.items():
        if not (flag_split := _get_flag_split(name)):
            cell_location = location if name == "split" else f"{location}, `{name}`"
            allowed &= {parse_split(value, cell_location)}
        elif BOOLEANS[value.lower()]:
            allowed &= {flag_split}
        else:
            allowed -= {flag_split}
    if not allowed:
        listing = " and ".join(f"`{name}` is `{value}`" for name, value in cells.items())
        raise DataRejectedError(
            f"{location}: the split columns disagree: {listing}. "
            "Correct the row, or rename the column that does not assign splits."
        )
    return next(split for split in (default, *SPLIT_PREFERENCE) if split in allowed)


@functools.lru_cache
def normalize_column_name(name: str) -> str:
    """Return `name` in lower case, without separators."""
    return re.sub(r"[\W_]", "", name).lower()


def _get_flag_split(name: str) -> Split | None:
    """Return the split that a boolean column such as `is_test` marks."""
    match = FLAG_NAME_PATTERN.fullmatch(normalize_column_name(name))
    return match_split_name(match[1]) if match else None

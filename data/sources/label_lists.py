"""Parse lists of labels, and weigh the evidence that a column's cells are such lists."""

import ast
import json
import re
import warnings
from collections import Counter
from collections.abc import Collection, Iterable
from enum import IntEnum

from pixelrail.schema.class_names import normalize_class_name

LABELS = "labels"  # the `annotation_name` of the task whose annotation is `encode_labels` text
PUNCTUATION_SEPARATORS = (r"[;|]", ",")  # in order of precedence
SPACE_SEPARATOR = r"\s"
MIN_SPACE_COMBINATIONS = 3  # `baseball bat` alone does not show a list
MIN_LIST_LENGTHS = 3


class Evidence(IntEnum):
    """How strongly the cells of a column indicate that a separator divides labels."""

    NONE = 0
    SHARED_PARTS = 1  # `bolt, M6` and `bolt, M8`
    COMBINATION = 2  # `Paris, Texas` beside `Paris`, `Texas` and other labels
    LISTS = 3


def encode_labels(names: Iterable[str]) -> str:
    """Return the distinct `names` as a sorted JSON list."""
    return json.dumps(sorted(set(names)), ensure_ascii=False)


def decode_labels(text: str | bytes) -> list[str]:
    return json.loads(text)


def parse_list_literal(cell: str) -> list[str] | None:
    """Return the labels of a JSON, Python or NumPy list, or None if `cell` is not one."""
    if cell[:1] + cell[-1:] not in ("[]", "()", "{}"):
        return None
    # NumPy prints no commas, and Python would concatenate its strings.
    spaced = cell if "," in cell else re.sub(r"""(?<=['"])\s+(?=['"])""", ",", cell)
    try:
        value = json.loads(cell)
    except (ValueError, RecursionError):
        try:
            with warnings.catch_warnings(action="ignore"):
                value = ast.literal_eval(spaced)
        except (ValueError, SyntaxError, TypeError, MemoryError, RecursionError):
            is_unquoted = cell[0] == "[" and not re.search(r"[\[\]]", cell[1:-1])
            separator = r"[,;|]" if re.search(r"[,;|]|[^\d\s]", cell[1:-1]) else SPACE_SEPARATOR
            return split_cell(cell[1:-1], separator) if is_unquoted else None
    if isinstance(value, dict) and len(value) == 1:  # Label Studio writes {"choices": [...]}
        (value,) = value.values()
    is_list = isinstance(value, list | tuple | set)
    if not (is_list and all(isinstance(item, str | int | float) for item in value)):
        return None
    return sorted(filter(None, (str(item).strip() for item in value)))


def split_cell(cell: str, separator: str) -> list[str]:
    return list(filter(None, map(str.strip, re.split(separator, cell))))


def weigh_separator(cells: Collection[str], separator: str, known: Collection[str]) -> Evidence:
    """Return the evidence in the distinct `cells`. `known` are normalized names of one label."""
    keys = set(map(normalize_class_name, cells)).difference(known)
    parts = {key: split_cell(key, separator) for key in keys}
    compounds = [names for names in parts.values() if len(set(names)) > 1]
    if not compounds:
        return Evidence.NONE
    singles = {names[0] for names in parts.values() if len(set(names)) == 1}.union(known)
    part_counts = Counter(name for names in compounds for name in set(names))
    is_space = separator == SPACE_SEPARATOR
    # In a name such as `dark red shirt`, no part can be both first and last.
    firsts, lasts = ({names[index] for names in compounds} for index in (0, -1))
    if firsts & lasts and len(compounds) >= (1 + is_space) * len(part_counts):
        return Evidence.LISTS
    combination_count = sum(map(singles.issuperset, compounds))
    if combination_count >= len(compounds) / 2:
        has_several = combination_count >= (MIN_SPACE_COMBINATIONS if is_space else 2)
        has_every_label = not is_space and singles <= part_counts.keys()
        is_declared = part_counts.keys() <= set(known)
        is_clear = has_several or has_every_label or is_declared
        return Evidence.LISTS if is_clear else Evidence.COMBINATION
    # Sorted tags, such as `agriculture clear primary`, vary in number more than a name's words do.
    lengths = set(map(len, parts.values()))
    if len(lengths) >= MIN_LIST_LENGTHS and len(compounds) >= len(part_counts):
        return Evidence.COMBINATION
    shared_count = sum(
        any(name in singles or part_counts[name] > 1 for name in names) for names in compounds
    )
    return Evidence.SHARED_PARTS if shared_count >= len(compounds) / 2 else Evidence.NONE

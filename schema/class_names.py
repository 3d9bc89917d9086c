"""Normalize class names, so that different spellings refer to one class."""

import re
import unicodedata
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Mapping


def normalize_class_name(name: str) -> str:
    """Return a comparison key that ignores case, repeated whitespace, Unicode form and `.0`."""
    key = " ".join(unicodedata.normalize("NFKD", name).casefold().split())
    # pandas writes an integer column that has an empty cell as floats.
    return match[1] if (match := re.fullmatch(r"(-?\d+)\.0+", key)) else key


def clean_class_name(name: str) -> str:
    """Remove the differences that are invisible, and therefore never distinguish two classes."""
    return unicodedata.normalize("NFC", name.strip())


def build_vocabulary(*preferences: Iterable[str]) -> dict[str, str]:
    """Map each normalized name to its most common spelling in the first iterable that has it.

    One inconsistent row must not rename a class, which the gate would report as missing.
    """
    spellings: dict[str, str] = {}
    for names in preferences:
        counts = Counter(map(clean_class_name, names))
        for _, name in sorted((-count, name) for name, count in counts.items()):
            spellings.setdefault(normalize_class_name(name), name)
    return spellings


def match_class_names(
    names: Iterable[str], classes: Iterable[str], class_map: Mapping[str, str]
) -> dict[str, str]:
    """Map each of `names` through `class_map`, then to its spelling in `classes` if it has one.

    An exact spelling takes precedence, so `classes` may have both `a` and `A`.
    """
    classes = set(classes)
    is_case_sensitive = len(set(map(normalize_class_name, classes))) < len(classes)
    # Renaming `a` must then not rename `A`.
    unchanged = {name: name for name in classes} if is_case_sensitive else {}
    rename = _create_lookup(class_map, unchanged)
    get_spelling = _create_lookup({name: name for name in classes}, {})
    return {name: get_spelling(rename(name)) for name in names}


def _create_lookup(values: Mapping[str, str], defaults: Mapping[str, str]) -> Callable[[str], str]:
    """Look up a name in `values`, in `defaults`, then by its normalized form if that is unique."""
    exact = {clean_class_name(name): value for name, value in {**defaults, **values}.items()}
    similar = defaultdict(set)
    for name, value in values.items():
        similar[normalize_class_name(name)].add(value)
    unique = {key: matches.pop() for key, matches in similar.items() if len(matches) == 1}
    return lambda name: (
        exact.get(clean_class_name(name)) or unique.get(normalize_class_name(name)) or name
    )

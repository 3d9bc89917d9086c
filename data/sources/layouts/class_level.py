"""Decide which top-level directories are classes, and which are splits or batches of classes."""

import re
from collections import defaultdict
from collections.abc import Collection, Iterable, Mapping, Sequence
from typing import NamedTuple

from pixelrail.data.sources.layouts.split_directories import parse_split_names
from pixelrail.runtime.formatting import format_name_list
from pixelrail.schema.class_names import normalize_class_name
from pixelrail.schema.errors import DataRejectedError
from pixelrail.schema.records.dataset import Split

BATCH_DIRECTORY = re.compile(
    r"(.*[ _-])?(fold|split|batch|part|set|subset|images|imgs)[ _-]*(\d+|[ _-][a-z])", re.I
)
_SESSION_DIRECTORY = re.compile(r"(video|clip|day|cam|camera|session)[ _-]*\d+|\d{4}[\d_-]*", re.I)

type DirectoryPath = tuple[str, ...]


class InnerSplit(NamedTuple):
    split: Split | None
    path: DirectoryPath  # without the split's directory


class Container(NamedTuple):
    """A top-level directory that is not a class."""

    split: Split | None = None
    label: str | None = None  # of the images directly in it, as in `train_cat/`
    depth: int = 1  # 2 for `train/train/`, an archive unpacked into a directory of its name


def remove_inner_splits(paths: Iterable[DirectoryPath]) -> dict[DirectoryPath, InnerSplit]:
    """Map each path to its split below the top level, as in `cat/train/`, and its other names."""
    unchanged = {path: InnerSplit(None, path) for path in paths}
    splits = parse_split_names({name for path in unchanged for name in path[1:]})
    found = {}
    for path in unchanged:
        if index := next((i for i, name in enumerate(path) if i and name in splits), 0):
            found[path] = InnerSplit(splits[path[index]][0], path[:index] + path[index + 1 :])
    # `vehicle/train/` is a subclass, unless some class has two splits.
    pairs = {(each.path[0], each.split) for each in found.values()}
    has_counterpart = len(pairs) > len(dict(pairs))
    has_inner_splits = has_counterpart and not _find_splits(_list_children(unchanged))
    return unchanged | found if has_inner_splits else unchanged


def find_containers(
    paths: Iterable[Sequence[str]], classes: Collection[str]
) -> dict[str, Container]:
    """Return the containers by name.

    Args:
        paths: The directory names in each image's relative path.
        classes: The normalized names of the expected classes, if they are known.
    """
    paths = set(map(tuple, paths))
    children = _list_children(paths)
    if splits := _find_splits(children):
        has_labels = len({label for _, label in splits.values() if label}) > 1
        nested = {top for top in splits if children[top] == {top}}
        # `valid/valid/a.jpg` is in a class if `train/` has one of that name.
        names = {child for top in splits.keys() - nested for child in children[top]}
        nested -= names - {parts[0] for parts in paths if len(parts) > 2}
        return {
            top: Container(split, label if has_labels else None, 1 + (top in nested))
            for top, (split, label) in splits.items()
        }
    shared = _find_shared_classes(children, classes)
    is_certain = _has_classes(shared, classes) or all(map(BATCH_DIRECTORY.fullmatch, children))
    return dict.fromkeys(children, Container()) if shared and is_certain else {}


def reject_ambiguous_level(
    root: str, paths: Collection[Sequence[str]], classes: Collection[str]
) -> None:
    """Raise if the top-level directories may be classes, or splits that contain the classes."""
    children = _list_children(paths)
    if (shared := _find_shared_classes(children, classes)) and not find_containers(paths, classes):
        outer, inner = (format_name_list(sorted(names), 6) for names in (children, shared))
        raise DataRejectedError(
            f"{root} can be read in 2 ways: the classes are {outer}, or their subdirectories "
            f"{inner}. List the classes in data.classes. If the outer directories are splits, "
            "name them train, val and test."
        )


def _list_children(paths: Iterable[Sequence[str]]) -> dict[str, set[str]]:
    children = defaultdict[str, set[str]](set)
    for parts in filter(None, paths):
        children[parts[0]].update(parts[1:2])
    return children


def _find_splits(children: Mapping[str, set[str]]) -> dict[str, tuple[Split, str]]:
    """Return the split directories. `train/` beside `bus/` is a class."""
    splits = parse_split_names(children)
    has_classes = any(children[name] for name in splits)
    has_counterpart = len({split for split, _ in splits.values()}) > 1
    # `dev1/` and `dev2/` are classes.
    if len(splits) == len(children) and (has_classes or has_counterpart or len(splits) == 1):
        return splits
    if not has_counterpart:
        return {}
    are_words = all(name.isalpha() for name in splits) and len(splits) < 3
    return splits if has_classes or not (are_words or len(children) > 2 * len(splits)) else {}


def _find_shared_classes(children: Mapping[str, set[str]], classes: Collection[str]) -> set[str]:
    """Return the subdirectories of all top-level directories, if they may be the classes."""
    if len(children) < 2 or _has_classes(children, classes):
        return set()
    shared = set.intersection(*children.values())
    if len(shared) > 1 and all(map(BATCH_DIRECTORY.fullmatch, children)):
        return shared
    names = [
        name
        for name in shared - parse_split_names(shared).keys()
        if not (BATCH_DIRECTORY.fullmatch(name) or _SESSION_DIRECTORY.fullmatch(name))
    ]
    # A held-out split may lack some classes.
    return shared if len(names) > max(1, len(set.union(*children.values())) / 2) else set()


def _has_classes(names: Iterable[str], classes: Collection[str]) -> bool:
    return sum(normalize_class_name(name) in classes for name in names) > 1

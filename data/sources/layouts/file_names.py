"""Parse image paths into the parts by which an image and its mask correspond."""

import functools
import posixpath
import re
import sys
from collections import Counter
from collections.abc import Sequence
from typing import NamedTuple

from pixelrail.data.sources.layouts.split_directories import parse_split_names
from pixelrail.schema.class_names import normalize_class_name
from pixelrail.schema.records.dataset import Split

MIN_SUFFIX_COUNT = 3  # a word that ends fewer stems is part of an identifier

_MASK_WORDS = (
    r"masks?|labels?|lbl|gt|gtfine|ground[ _-]?truth|ann(ot?|otations?)?|trimaps?"
    r"|seg(mentations?)?(class)?"
)
_MASK_WORD = re.compile(rf"(?<![a-z])({_MASK_WORDS})(?![a-z])")
_ROLE_WORD = re.compile(rf"(?<![a-z])(?:{_MASK_WORDS}|images?|imgs?)(?![a-z])")
_INSTANCE_NUMBER = re.compile(r"(?<=\d)\W*_mask_[1-9]$")  # as in `case1_mask_2`


class ImageFile(NamedTuple):
    """All fields except `name` are normalized."""

    name: str
    split: Split | None
    directories: tuple[str, ...]  # without their split words
    key: tuple[str, ...]  # the words of `stem` that identify the sample
    affixes: tuple[str, ...]  # its other words, such as `mask` or `leftimg8bit`
    extension: str

    @property
    def stem(self) -> str:
        return posixpath.splitext(normalize_class_name(posixpath.basename(self.name)))[0]


def has_mask_word(*names: str) -> bool:
    return any(map(_MASK_WORD.search, names))


def parse_file_names(names: Sequence[str]) -> list[ImageFile]:
    paths = set(map(posixpath.dirname, names))
    splits = parse_split_names({part for path in paths for part in path.split("/")})

    @functools.cache
    def parse_directory(path: str) -> tuple[Split | None, tuple[str, ...]]:
        parts = [splits.get(part, (None, part)) for part in path.split("/")]
        split = next((split for split, _ in parts if split), None)
        return split, tuple(normalize_class_name(part) for _, part in parts if part)

    files = []
    for name in names:
        path, file_name = posixpath.split(name)
        stem, extension = posixpath.splitext(normalize_class_name(file_name))
        parts = *parse_directory(path), *_split_stem(stem), sys.intern(extension)
        files.append(ImageFile(name, *parts))
    word_counts = Counter(word for file in files for word in file.key[1:] if not word.isdigit())
    for index, file in enumerate(files):
        end = len(words := file.key)
        while end > 1 and word_counts[words[end - 1]] >= MIN_SUFFIX_COUNT:
            end -= 1
        if end < len(words):
            files[index] = file._replace(key=words[:end], affixes=file.affixes + words[end:])
    return files


def _split_stem(stem: str) -> tuple[tuple[str, ...], tuple[str, ...]]:
    """Return a stem's words, and separately those that name its role, such as `img` and `gt`."""
    stem = _INSTANCE_NUMBER.sub("_mask", stem)
    roles = tuple(match[0] for match in _ROLE_WORD.finditer(stem))
    words = re.findall(r"[^\W_]+", _ROLE_WORD.sub(" ", stem) if roles else stem)
    return tuple(map(sys.intern, words)), roles

"""Recognize split directories, such as `train`, `test_set` and `val2017`, and split lists."""

import posixpath
import re
from collections import defaultdict
from collections.abc import Collection, Iterable

from pixelrail.data.audit.splits import SPLIT_ALIASES
from pixelrail.data.sources.listing import decode_text, open_file
from pixelrail.schema.class_names import normalize_class_name
from pixelrail.schema.records.dataset import Split

_SPLIT_WORDS: dict[str, Split] = {**SPLIT_ALIASES, "holdout": "test"}
_SPLIT_WORD = re.compile("|".join(sorted(_SPLIT_WORDS, key=len, reverse=True)))
# Words that describe a split's content. With any other, as in `train_station`, it may be a class.
_GENERIC_WORDS = re.compile(r"(data|set|split|images?|imgs?|photos?|files|dir|folder|[\W\d_])*")
_VERSION = re.compile(r"^[ _-]v\d+")  # as in `test_v2_data`


def find_split_word(text: str) -> Split | None:
    match = _SPLIT_WORD.search(text.lower())
    return _SPLIT_WORDS[match[0]] if match else None


def parse_split_names(names: Iterable[str]) -> dict[str, tuple[Split, str]]:
    """Map each name that denotes a split to that split and the rest of the name.

    A name with other words, such as `seg_train`, needs a counterpart, such as `seg_test`.
    """
    by_remainder: dict[str, dict[str, Split]] = defaultdict(dict)
    for name in names:
        if match := _SPLIT_WORD.search(text := name.lower()):
            remainder = text[: match.start()] + _VERSION.sub("", text[match.end() :])
            remainder = remainder.strip(" _-.")
            is_generic = _GENERIC_WORDS.fullmatch(remainder)
            by_remainder["" if is_generic else remainder][name] = _SPLIT_WORDS[match[0]]
    return {
        name: (split, remainder)
        for remainder, splits in by_remainder.items()
        if not remainder or len(set(splits.values())) > 1
        for name, split in splits.items()
    }


def read_split_lists(root: str, files: Iterable[str], stems: Collection[str]) -> dict[str, Split]:
    """Read lists such as `test.txt`, from the directory whose lists best match `stems`."""
    by_directory: dict[str, dict[str, Split]] = defaultdict(dict)
    for name in files:
        directory, file = posixpath.split(name.lower())
        if not (file.endswith(".txt") and (split := SPLIT_ALIASES.get(file.removesuffix(".txt")))):
            continue
        with open_file(f"{root}/{name}") as stream:
            lines = decode_text(stream.read(), "surrogateescape").splitlines()
        splits = by_directory[directory]
        for line in filter(None, map(normalize_class_name, lines)):
            entry = line if line in stems else line.split()[0]
            file = posixpath.basename(entry.replace("\\", "/"))
            stem = next((n for n in (entry, file) if n in stems), posixpath.splitext(file)[0])
            if split != "train" or stem not in splits:  # `trainval` repeats what `val` lists
                splits[stem] = split

    def compute_jaccard_index(splits: dict[str, Split]) -> float:
        return len(splits.keys() & stems) / len(splits.keys() | stems)

    return max([{}, *by_directory.values()], key=compute_jaccard_index)

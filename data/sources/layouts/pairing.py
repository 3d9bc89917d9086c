"""Pair each mask with its image."""

import re
from collections import Counter, defaultdict
from collections.abc import Collection, Iterable, Iterator, Sequence
from typing import NamedTuple

from pixelrail.data.sources.layouts.file_names import MIN_SUFFIX_COUNT, ImageFile, has_mask_word
from pixelrail.data.sources.layouts.split_directories import find_split_word

# Directories of images that show no object, and so need no mask.
_BACKGROUND_DIRECTORY = re.compile(
    r"good|ok|normal|negatives?|healthy|background|no[n _-]+\w+|\w+[ _-]free"
)
# Renderings that a dataset ships beside its class masks.
_RENDERING = re.compile(r"colou?r|instance|object|overlay|preview|visuali[sz]")


class Pairing(NamedTuple):
    masks: dict[ImageFile, list[ImageFile]]  # by image
    rivals: dict[ImageFile, ImageFile]  # for an image, another that matches its mask equally well
    unpaired: list[ImageFile]  # masks
    class_names: dict[ImageFile, str]  # by mask, if each mask holds one class


def is_background_image(image: ImageFile) -> bool:
    return any(map(_BACKGROUND_DIRECTORY.fullmatch, image.directories))


def pair_masks(
    images: Sequence[ImageFile], masks: Sequence[ImageFile], excluded: Collection[str] = ()
) -> Pairing:
    """Match by stem, then by split and by the directory names that both sides use.

    Args:
        excluded: The names of images that are paired only if no other image matches.
    """
    shared_directories = _collect_directories(images) & _collect_directories(masks)
    counts = [Counter(word for file in side for word in file.affixes) for side in (images, masks)]
    # A word on one side only states the role, as `sat` and `gtfine` do, unless it is rare.
    role_words = {
        word
        for word in counts[0].keys() ^ counts[1].keys()
        if word in ("img", "image") or has_mask_word(word) or _is_frequent(word, counts)
    }

    def get_identities(file: ImageFile) -> tuple[tuple[object, ...], ...]:
        """Return lookup keys, from the most to the least specific."""
        sample = file.key, tuple(word for word in file.affixes if word not in role_words)
        directories = tuple(part for part in file.directories if part in shared_directories)
        return (sample, directories, file.split), (sample, directories), (sample,)

    index = defaultdict(list)
    for image in images:
        for identity in get_identities(image):
            index[identity].append(image)
    matches: dict[ImageFile, list[tuple[int, ImageFile, list[ImageFile]]]] = defaultdict(list)
    for mask in masks:
        for level, identity in enumerate(get_identities(mask)):
            if identity in index:
                best = _select_best_images(index[identity], mask, excluded)
                for image in best:
                    matches[image].append((level, mask, best))
                break

    pairing, paired = Pairing({}, {}, [], {}), set()
    for image, found in matches.items():
        best_level = min(level for level, _, _ in found)
        own_masks = [mask for level, mask, _ in found if level == best_level]
        paired.update(own_masks)
        class_masks = [mask for mask in own_masks if not _is_rendering(mask, image)]
        pairing.masks[image] = class_masks or own_masks
        tied = (each for level, _, best in found if level == best_level for each in best)
        if rival := next((each for each in tied if not _is_same_sample(each, image)), None):
            pairing.rivals[image] = rival
    pairing.unpaired.extend(mask for mask in masks if mask not in paired)
    pairing.class_names.update(_name_classes(pairing.masks, shared_directories, role_words))
    return pairing


def _collect_directories(files: Iterable[ImageFile]) -> set[str]:
    return {part for file in files for part in file.directories}


def _is_frequent(word: str, counts: Iterable[Counter[str]]) -> bool:
    return any(each[word] >= MIN_SUFFIX_COUNT for each in counts)


def _is_same_sample(first: ImageFile, second: ImageFile) -> bool:
    return first.name.rpartition(".")[0] == second.name.rpartition(".")[0]


def _is_rendering(mask: ImageFile, image: ImageFile) -> bool:
    words = {*mask.directories, *mask.affixes} - {*image.directories, *image.affixes}
    return any(map(_RENDERING.search, words))


def _select_best_images(
    images: list[ImageFile], mask: ImageFile, excluded: Collection[str]
) -> list[ImageFile]:
    if len(images) == 1:
        return images
    split = find_split_word("/".join(mask.directories))  # as in `train_masks`
    scores = [
        (
            image.name not in excluded,
            image.split == split,
            image.stem == mask.stem,
            image.stem in mask.stem,
            not is_background_image(image),
        )
        for image in images
    ]
    best_score = max(scores)
    return [image for image, score in zip(images, scores, strict=True) if score == best_score]


def _name_classes(
    masks_by_image: dict[ImageFile, list[ImageFile]],
    shared_directories: Collection[str],
    role_words: Collection[str],
) -> Iterator[tuple[ImageFile, str]]:
    """If images have several masks, name each by the directory or suffix that sets it apart."""
    masks = {mask for each in masks_by_image.values() for mask in each}
    words = {
        mask: [part for part in mask.directories if part not in shared_directories]
        or [word for word in mask.affixes if word in role_words]
        for mask in masks
    }
    counts = Counter(word for each in words.values() for word in set(each))
    names = {
        mask: "_".join(word for word in each if counts[word] < len(masks))
        or "_".join(word for word in mask.affixes if word in role_words and not has_mask_word(word))
        for mask, each in words.items()
    }
    has_layers = any(len({names[mask] for mask in each}) > 1 for each in masks_by_image.values())
    if has_layers and all(names.values()):
        yield from names.items()

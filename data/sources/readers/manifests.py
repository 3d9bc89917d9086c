"""Read the manifest in a directory, or its manifests if each is named for a split."""

import posixpath
from collections.abc import Sequence

from pixelrail.data.sources.layouts.split_directories import parse_split_names
from pixelrail.data.sources.readers.base import DataDirectory, Reading
from pixelrail.data.sources.source import combine_sources
from pixelrail.schema.errors import UsageError
from pixelrail.schema.records.dataset import Split


def read_manifests(directory: DataDirectory) -> Reading | None:
    manifests = directory.manifests
    names = [name for name in manifests if name in directory.tables]
    # Paired files state the same as a list of them, and a text file may list only some.
    if not (names := names or ([] if directory.mask_layout else list(manifests))):
        return None
    splits = _parse_splits([*names, *directory.tables])
    for name in set(directory.tables).difference(names):
        if splits[name] == "train" and not directory.mask_layout:
            directory.open_table(name)  # raises its error: the other splits must not replace it
    source = manifests[names[0]]
    is_final = source.targets.is_file or not directory.mask_layout
    description = f"the manifest {', '.join(names)}"
    if len(names) == 1:
        return Reading(source, description, is_final)
    has_one_task = all(manifests[name].targets is source.targets for name in names)
    if not has_one_task or len({splits[name] for name in names} - {None}) < len(names):
        raise UsageError(
            f"{directory.root} has several manifests: {', '.join(names)}. Give one as the data, "
            "or list those to combine in data.path."
        )
    parts = [(manifests[name], name[: name.rfind("/") + 1], splits[name]) for name in names]
    return Reading(combine_sources(parts), description, is_final)


def _parse_splits(names: Sequence[str]) -> dict[str, Split | None]:
    """Return the split that each path's directory or stem denotes."""
    parts = {name: posixpath.splitext(name)[0].split("/") for name in names}
    splits = parse_split_names(part for each in parts.values() for part in each)
    return {
        name: next((splits[part][0] for part in each if part in splits), None)
        for name, each in parts.items()
    }

"""Report broken symbolic links that may have been directories of images."""

import errno
import os
from collections.abc import Iterable, Iterator

from pixelrail.data.sources.listing import SIDECAR_SUFFIXES, escape_name
from pixelrail.schema.errors import MissingFileError
from pixelrail.schema.records.dataset import Finding, Row

BROKEN_LINK_MESSAGE = (
    "This symbolic link is broken. If its target was a directory, an unknown number of images "
    "is missing. Restore the target, or delete the link."
)


def find_broken_links(root: str, names: Iterable[str]) -> list[Row]:
    """Return a `missing` row for each broken link among `names`, which exclude image files."""
    return [
        Row(escape_name(name), "", error=MissingFileError(BROKEN_LINK_MESSAGE))
        for name in names
        if os.path.splitext(name)[1].lower() not in SIDECAR_SUFFIXES
        and _is_broken_link(f"{root}/{name}")
    ]


def list_broken_link_rejections(findings: Iterable[Finding]) -> Iterator[str]:
    """Yield a rejection for each link: `data.max_skipped` cannot bound an unknown count."""
    for finding in findings:
        if finding.message == BROKEN_LINK_MESSAGE:
            yield from (f"{name}: {BROKEN_LINK_MESSAGE}" for name in finding.files)


def _is_broken_link(path: str) -> bool:
    try:
        os.stat(path)
    except OSError as error:
        return error.errno != errno.ELOOP and os.path.islink(path)  # a cycle has no missing target
    return False

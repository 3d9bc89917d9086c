"""Apply the glob patterns of `data.exclude`."""

import glob
import re
from collections.abc import Iterable

from pixelrail.schema.records.dataset import Row

_RECORD_FILE_NAME = re.compile(r"#\d+ \((.*)\)$")  # in the name of a TFRecord's row


class Exclusion:
    """As in .gitignore, a pattern without a leading or inner slash matches at any depth."""

    def __init__(self, patterns: Iterable[str]) -> None:
        self.patterns = {pattern: _compile_pattern(pattern) for pattern in patterns}
        self.unmatched = set(self.patterns)  # by the paths that were tested so far

    def matches_path(self, path: str) -> bool:
        """Return whether a pattern matches a relative `path` or one of its directories."""
        matched = {pattern for pattern, regex in self.patterns.items() if regex.match(f"{path}/")}
        self.unmatched -= matched
        return bool(matched)

    def matches_row(self, row: Row, directory: str) -> bool:
        """Match the image's path relative to `directory`, and its name as the source gives it."""
        if not self.patterns:
            return False
        paths = [match[1] if (match := _RECORD_FILE_NAME.search(row.name)) else row.name]
        if isinstance(row.image, str) and row.image.startswith(f"{directory}/"):
            paths.append(row.image.removeprefix(f"{directory}/"))
        return any(self.matches_path(path.removeprefix("./")) for path in paths)


def _compile_pattern(pattern: str) -> re.Pattern[str]:
    pattern = pattern.rstrip("/")
    anchored = pattern.removeprefix("./").lstrip("/") if "/" in pattern else f"**/{pattern}"
    return re.compile(glob.translate(f"{anchored}/**", recursive=True, include_hidden=True))

"""The result of a review, as a table."""

import io
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

from upath import UPath

from pixelrail.data.csv_writer import require_replaceable, write_csv
from pixelrail.runtime.filesystem import write_atomically
from pixelrail.runtime.html_tables import JpegCell, render_table

if TYPE_CHECKING:
    import pandas as pd

ISSUE_COLUMNS = ("rank", "path", "split", "kind", "label", "suggested", "score", "id")
SELECTION_COLUMNS = ("rank", "path", "prediction", "uncertainty", "exported", "id")
DISPLAYED_ROW_COUNT = 20


@dataclass(frozen=True)
class Review:
    """Ranked images: the likeliest label error, or the most informative image, first."""

    summary: str
    path: str  # of the page, or of the exported directory
    columns: Sequence[str] = field(repr=False)
    rows: Sequence[Mapping[str, Any]] = field(repr=False)
    thumbnails: Mapping[str, str] = field(repr=False)  # base64 JPEGs of the first rows, by id

    def to_dataframe(self) -> "pd.DataFrame":
        import pandas as pd

        return pd.DataFrame(self.rows, columns=list(self.columns))

    def write_csv(self, path: str) -> None:
        """Write the rows. Raises `UsageError` if `path` is a file other than such a table."""
        require_replaceable(path, self.columns)
        text = io.StringIO(newline="")
        write_csv(text, self.columns, (row.values() for row in self.rows))
        write_atomically(UPath(path), text.getvalue().encode(errors="backslashreplace"))

    def _repr_html_(self) -> str:
        columns = [name for name in self.columns if name != "id"]
        rows = (
            [(jpeg := self.thumbnails.get(row["id"])) and JpegCell(jpeg), *map(row.get, columns)]
            for row in self.rows[:DISPLAYED_ROW_COUNT]
        )
        return render_table(["", *columns], rows, self.summary)

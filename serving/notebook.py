"""Show predictions as HTML in a notebook, and convert them to a DataFrame."""

from collections.abc import Iterable
from typing import TYPE_CHECKING, Any

from pixelrail.runtime.formatting import format_count
from pixelrail.runtime.html_tables import render_table

if TYPE_CHECKING:
    from pandas import DataFrame

    from pixelrail.serving.predictions import Prediction, Result

MAX_DISPLAYED_ROWS = 30


class PredictionList(list["Prediction"]):
    """The result of `Model.predict` for a list of images."""

    def to_dataframe(self) -> "DataFrame":
        """Return one row per image, with the columns of `predict --csv`."""
        return to_dataframe(self)

    def _repr_html_(self) -> str:
        rows = list(enumerate(each.format_text() for each in self[:MAX_DISPLAYED_ROWS]))
        caption = format_count(len(self), "prediction")
        caption += f", the first {len(rows)} shown" if len(rows) < len(self) else ""
        return render_table(("Image", "Prediction"), rows, caption)


def to_dataframe(items: Iterable["Prediction | Result"]) -> "DataFrame":
    """Return one row per prediction or result of `Model.stream`, as `predict --csv` would."""
    import pandas

    rows: list[dict[str, Any]] = [item.to_row() for item in items]
    last = {"error": None} if any("error" in row for row in rows) else {}
    first = dict.fromkeys(key for key in ("path", "frame", "time") if any(key in r for r in rows))
    columns = first | {key: None for row in rows for key in row if key not in last} | last
    return pandas.DataFrame(rows, columns=list(columns))

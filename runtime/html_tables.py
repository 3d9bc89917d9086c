"""Render HTML tables for a notebook. Text is escaped, and no script or style sheet is needed."""

import html
from collections.abc import Iterable, Sequence
from typing import NamedTuple

# Without these classes, Jupyter typesets the text between two dollar signs as a formula.
TABLE_ATTRIBUTES = 'class="tex2jax_ignore mathjax_ignore"'
CELL_ATTRIBUTES = 'style="text-align: left; white-space: pre-wrap"'


class JpegCell(NamedTuple):
    content: str  # base64


def render_table(
    header: Sequence[str], rows: Iterable[Iterable[object]], caption: str | None = None
) -> str:
    """Return a table with an optional `header`. None is an empty cell."""
    lines = [_render_row("th", header), *(_render_row("td", row) for row in rows)]
    title = f"<caption {CELL_ATTRIBUTES}>{_render_cell(caption)}</caption>" if caption else ""
    return f"<table {TABLE_ATTRIBUTES}>{title}{''.join(lines)}</table>"


def _render_row(tag: str, cells: Iterable[object]) -> str:
    content = "".join(f"<{tag} {CELL_ATTRIBUTES}>{_render_cell(cell)}</{tag}>" for cell in cells)
    return f"<tr>{content}</tr>" if content else ""


def _render_cell(cell: object) -> str:
    if isinstance(cell, JpegCell):
        return f'<img alt="" src="data:image/jpeg;base64,{html.escape(cell.content)}">'
    text = "" if cell is None else f"{cell:.3f}" if isinstance(cell, float) else str(cell)
    # A file name that is not UTF-8 has surrogates, which a notebook's JSON cannot hold.
    return html.escape(text.encode(errors="backslashreplace").decode())

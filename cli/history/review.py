"""`pixelrail review`."""

import click

from pixelrail.cli.inference.candidates import select_version
from pixelrail.cli.options import open_history
from pixelrail.cli.terminal import Terminal, define_command, json_option
from pixelrail.schema.errors import UsageError

PRINTED_ROW_COUNT = 10
MAX_CELL_LENGTH = 60


@define_command
@click.argument("out")
@click.argument("paths", nargs=-1, metavar="[PATH]...")
@click.option("--csv", "csv_path", metavar="FILE", help="Write the whole ranking to this file.")
@click.option(
    "--count",
    type=click.IntRange(1),
    metavar="N",
    help="The images on the page (default 200), or to select from PATH (default 100).",
)
@click.option("--export", metavar="DIR", help="Export the selection here, not to OUT-batch-N.")
@click.option("--run", "run_name", metavar="RUN", help="Use this run's model: its id or number.")
@json_option
def review_data(
    terminal: Terminal,
    out: str,
    paths: tuple[str, ...],
    csv_path: str | None,
    count: int | None,
    export: str | None,
    run_name: str | None,
    as_json: bool,
) -> None:
    """Rank likely label errors or, with PATH, the unlabeled images to label next."""
    from pixelrail.data.csv_writer import require_replaceable
    from pixelrail.pipeline.review import label_errors, result, unlabeled

    if csv_path:
        require_replaceable(csv_path, result.SELECTION_COLUMNS if paths else result.ISSUE_COLUMNS)
    if paths:
        version, count = select_version(out, None, run_name), count or unlabeled.DEFAULT_BATCH_COUNT
        review = unlabeled.review_images(out, paths, count=count, export=export, version=version)
    elif export:
        raise UsageError("--export is for unlabeled images. Pass their PATH after OUT.")
    else:
        open_history(out)  # names the remedy if ML Metadata is not installed
        count = count or label_errors.DEFAULT_PAGE_COUNT
        review = label_errors.review_labels(out, count=count, run=run_name)
    if csv_path:
        review.write_csv(csv_path)
    if as_json:
        terminal.print_json({"path": review.path, "rows": review.rows})
        return
    if rows := review.rows[:PRINTED_ROW_COUNT]:
        columns = [name for name in review.columns if name not in ("id", "exported")]
        terminal.print_table(columns, ([_format_cell(n, row[n]) for n in columns] for row in rows))
    terminal.print_line(review.summary)
    terminal.print_line(f"{'For Label Studio and CVAT' if paths else 'Page'}: {review.path}")


def _format_cell(column: str, value: object) -> str:
    text = f"{value:.2f}" if isinstance(value, float) else str(value)
    is_long = column != "path" and len(text) > MAX_CELL_LENGTH
    return f"{text[:MAX_CELL_LENGTH]}..." if is_long else text

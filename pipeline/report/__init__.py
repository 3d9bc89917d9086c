"""Write each run's self-contained HTML report."""

from upath import UPath

from pixelrail.pipeline.report.renderer import render_report
from pixelrail.runtime import progress
from pixelrail.runtime.filesystem import write_atomically
from pixelrail.schema.output_directory import OutputDirectory
from pixelrail.schema.records.run import Run

TITLE_SUFFIX = " · Pixelrail</title>".encode()  # as in page.html


def write_page(directory: OutputDirectory, run: Run) -> UPath:
    """Write the run's report to `reports/RUN.html`."""
    path = directory.root / "reports" / f"{run.run}.html"
    write_atomically(path, render_report(directory, run).encode())
    return path


def write_report(directory: OutputDirectory, run: Run) -> UPath:
    """Write the run's report, and copy it to `report.html` unless that is a user's file."""
    page = write_page(directory, run)
    if directory.report.exists() and not _is_own_report(directory.report):
        progress.log_message(f"{directory.report} was not written by Pixelrail. See {page}.")
        return page
    write_atomically(directory.report, page.read_bytes())
    return directory.report


def _is_own_report(path: UPath) -> bool:
    return path.is_file() and TITLE_SUFFIX in path.read_bytes()

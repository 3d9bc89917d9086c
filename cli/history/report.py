"""`pixelrail report`: write a run's HTML report."""

import click

from pixelrail.cli.options import open_history
from pixelrail.cli.terminal import Terminal, define_command, json_option


@define_command
@click.argument("out")
@click.argument("run", required=False)
@json_option
def generate_report(terminal: Terminal, out: str, run: str | None, as_json: bool) -> None:
    """Write the HTML report of RUN (default: the latest run)."""
    history = open_history(out)
    from pixelrail.pipeline.report import write_page, write_report

    record = history.find_run(run) if run else history.get_latest_run()
    write = write_report if record is history.get_latest_run() else write_page
    path = write(history.output_directory, record)
    if as_json:
        terminal.print_json({"run": record.run, "state": record.state, "report": str(path)})
    else:
        terminal.print_line(str(path))

"""`pixelrail prune`: free disk space."""

import sys
from collections import defaultdict
from typing import TYPE_CHECKING

import click

from pixelrail.cli.options import open_history
from pixelrail.cli.terminal import Terminal, define_command, json_option

if TYPE_CHECKING:
    from pixelrail.pipeline.operations.prune import PruneItem


@define_command
@click.argument("out")
@click.option(
    "--keep",
    type=click.IntRange(min=0),
    default=1,
    show_default=True,
    help="Number of recent runs whose artifacts stay cached for the next run.",
)
@click.option("--yes", "-y", is_flag=True, help="Delete without confirmation.")
@json_option
def prune_outputs(terminal: Terminal, out: str, keep: int, yes: bool, as_json: bool) -> None:
    """Delete old artifacts and cached features, after listing them."""
    history = open_history(out)
    from pixelrail.pipeline.operations.prune import plan_pruning

    with plan_pruning(history, keep) as plan:
        if not as_json:
            _print_items(terminal, plan.items)
        is_confirmed = bool(plan.items) and (yes or (not as_json and _confirm_deletion(terminal)))
        if is_confirmed:
            plan.delete_items()
    if as_json:
        items = [item.model_dump() for item in plan.items]
        total_bytes = sum(item.bytes for item in plan.items)
        terminal.print_json({"deleted": is_confirmed, "bytes": total_bytes, "items": items})
    elif plan.items:
        terminal.print_line("Deleted." if is_confirmed else "Nothing was deleted. Add --yes.")


def _print_items(terminal: Terminal, items: "list[PruneItem]") -> None:
    from rich.filesize import decimal

    if not items:
        terminal.print_line("Nothing to prune.")
        return
    sizes_by_path = defaultdict(list)
    for item in items:
        sizes_by_path["cache" if item.kind == "cache" else item.path].append(item.bytes)
    rows = [
        (decimal(sum(sizes)), f"{path} ({len(sizes)} entries)" if path == "cache" else path)
        for path, sizes in sizes_by_path.items()
    ]
    terminal.print_table(("size", "path to delete"), rows)
    terminal.print_line(f"{decimal(sum(item.bytes for item in items))} in total.", "bold")


def _confirm_deletion(terminal: Terminal) -> bool:
    if not (sys.stdin.isatty() and terminal.console.is_terminal):
        return False
    # Read one key: the progress display would erase a line while it is typed.
    terminal.print_line("Press y to delete these files, or any other key to cancel.")
    return click.getchar() in ("y", "Y")

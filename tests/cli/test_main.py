import click

from pixelrail.cli import main
from pixelrail.cli.history import runs


def test_get_command_ignores_function_name(monkeypatch):
    renamed = click.Command("list_runs")
    for name, member in list(vars(runs).items()):
        if isinstance(member, click.Command):
            monkeypatch.delattr(runs, name)
    monkeypatch.setattr(runs, "list_runs", renamed, raising=False)
    assert main.main.get_command(click.Context(main.main), "runs") is renamed
    assert renamed.name == "runs"

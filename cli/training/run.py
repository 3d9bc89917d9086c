"""`pixelrail run`: run the training pipeline."""

import click

from pixelrail.cli.terminal import Terminal, define_command, json_option, set_option


@define_command
@click.argument("data", metavar="DATA...|CONFIG", nargs=-1, required=True)
@click.option("--out", default="pixelrail-out", show_default=True, help="Output directory.")
@set_option
@click.option("--no-push", is_flag=True, help="Hold the model until `promote`.")
@click.option(
    "--accept-data-change",
    is_flag=True,
    help="Train even if many known images are relabeled or missing.",
)
@json_option
def start_run(
    terminal: Terminal,
    data: tuple[str, ...],
    out: str,
    overrides: tuple[str, ...],
    no_push: bool,
    accept_data_change: bool,
    as_json: bool,
) -> int:
    """Train on a dataset, and deploy the model if it passes the gate."""
    from pixelrail import pipeline
    from pixelrail.cli.summary import print_summary

    if accept_data_change:
        overrides = (*overrides, "gate.accept_data_change=true")
    config = pipeline.load_config(data, overrides)
    run_pipeline = pipeline.run  # the lookup checks for TFX, which a worker also needs
    if config.train.strategy == "multi_worker":
        from pixelrail.modules.training.distribution import is_chief
        from pixelrail.pipeline.runners.multi_worker import run_as_worker

        if not is_chief():
            run_as_worker()
            return 0
    result = run_pipeline(config, out, push=not no_push)
    if as_json:
        terminal.print_json(result.to_summary())
    else:
        print_summary(terminal, result, out)
    return result.exit_code

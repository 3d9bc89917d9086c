"""`pixelrail demo`: run the pipeline on a synthetic dataset."""

from pathlib import Path

import click

from pixelrail.cli.terminal import Terminal, define_command, set_option
from pixelrail.modules.tasks.registry import DEFAULT_DEMO_TASK, TASK_PACKAGES, get_task

PREDICTION_COUNT = 4


@define_command
@click.option(
    "--task", type=click.Choice(sorted(TASK_PACKAGES)), default=DEFAULT_DEMO_TASK, show_default=True
)
@click.option("--out", default="pixelrail-demo", show_default=True, help="Output directory.")
@set_option
def start_demo(terminal: Terminal, task: str, out: str, overrides: tuple[str, ...]) -> int:
    """Generate a synthetic dataset, then train, deploy and predict."""
    from pixelrail.pipeline.setup.environment import require_tfx

    require_tfx()  # before the imports that need it
    from pixelrail.cli.summary import print_summary
    from pixelrail.data.demo.generator import draw_demo
    from pixelrail.pipeline import load_config
    from pixelrail.pipeline.runners.demo import run_demo
    from pixelrail.runtime import progress
    from pixelrail.serving import Model
    from pixelrail.serving.batch.png_writer import PngWriter
    from pixelrail.serving.batch.predictor import BatchPredictor

    spec = get_task(task).demo
    dataset, new_images = Path(out, f"{task}-photos"), Path(out, f"{task}-new-photos")
    with progress.show_bar("Generating images"):
        draw_demo(dataset, task, spec.image_count)
        draw_demo(new_images, task, PREDICTION_COUNT, seed=1)
    class_override = f"data.classes=[{', '.join(spec.classes)}]"
    config = load_config(dataset, [*spec.overrides, class_override, *overrides])
    result = run_demo(config, task, out)
    print_summary(terminal, result, out)
    if result.version and result.state in ("pushed", "unchanged"):
        terminal.print_line("\nPredictions on unseen images:", "bold")
        file_kinds, inputs = get_task(task).predictions.file_kinds, [str(new_images)]
        masks = PngWriter(str(Path(out, "masks")), inputs) if "mask" in file_kinds else None
        overlays = None
        if "overlay" in file_kinds and not masks:
            overlays = PngWriter(str(Path(out, "overlays")), inputs, ".overlay.png")
        predictor = BatchPredictor([str(new_images / spec.image_directory)], masks, overlays)
        for item in predictor.predict_images(Model(out, result.version)):
            terminal.print_line(item.text)
        terminal.print_line(f"\nTry it in a browser: pixelrail serve {out}")
    return result.exit_code

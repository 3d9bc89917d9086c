"""`pixelrail explain`: show which regions and training images are behind a prediction."""

from typing import TYPE_CHECKING

import click

from pixelrail.cli.inference.candidates import (
    model_argument,
    run_option,
    select_version,
    variant_option,
    version_option,
)
from pixelrail.cli.terminal import Terminal, define_command, json_option
from pixelrail.runtime import progress
from pixelrail.schema.errors import DataRejectedError, InvalidImageError

if TYPE_CHECKING:
    from pixelrail.schema.records.model_card import VariantName


@define_command
@model_argument
@click.argument("image")
@click.option("--png", metavar="FILE", help="Save the heatmap and the nearest training images.")
@click.option("--label", metavar="NAME", help="Explain this class.  [default: the prediction]")
@version_option
@run_option
@variant_option
@json_option
def explain_prediction(
    terminal: Terminal,
    out: str,
    image: str,
    png: str | None,
    label: str | None,
    model_version: int | None,
    run_name: str | None,
    variant: "VariantName | None",
    as_json: bool,
) -> None:
    """Show a prediction's heatmap and its nearest training images."""
    import numpy as np

    from pixelrail.cli.preview import render_preview
    from pixelrail.serving import Model
    from pixelrail.serving.batch.png_writer import require_replaceable_png, write_marked_png
    from pixelrail.serving.explanation.explainer import NEIGHBOR_COLUMNS
    from pixelrail.serving.explanation.occlusion import WINDOW_COUNT
    from pixelrail.serving.image_encoding import encode_image

    version = select_version(out, model_version, run_name)
    if png:
        require_replaceable_png(png)
    model = Model(out, version, variant=variant, image_count=WINDOW_COUNT)
    try:
        with progress.show_bar("Explaining"):
            explanation = model.explain(image, label=label)
    except InvalidImageError as error:
        raise DataRejectedError(f"{image}: {error}") from None
    if png:
        write_marked_png(png, encode_image(explanation.render_image(), "PNG"))
    if as_json:
        terminal.print_json({"path": image, **explanation.to_summary()})
        return
    if terminal.console.color_system:
        terminal.console.print(render_preview(np.asarray(explanation.overlay)))
    terminal.print_line(f"{image}  {explanation.prediction.format_text()}")
    subject = f"heatmap of {explanation.label}" if explanation.label else "overlay"
    terminal.print_line(
        f"Saved the {subject} to {png}." if png else f"--png FILE saves the {subject}."
    )
    terminal.print_line()
    if explanation.neighbors:
        terminal.print_table(NEIGHBOR_COLUMNS, explanation.list_neighbor_rows())
    else:
        terminal.print_line(f"No nearest images: {out} has no training features of this model.")

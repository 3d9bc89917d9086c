"""`pixelrail serve`: the HTTP inference server."""

from typing import Any

import click

from pixelrail.cli.inference.candidates import model_argument, variant_option
from pixelrail.cli.terminal import Terminal, define_command

POSITIVE_INTEGER = click.IntRange(min=1)
PORT_NUMBER = click.IntRange(0, 65535)


@define_command
@model_argument
@click.option("--host", default="127.0.0.1", show_default=True, help="The address to listen on.")
@click.option("--port", type=PORT_NUMBER, default=8000, show_default=True, help="0: any free port.")
@click.option(
    "--max-queue-size",
    "--queue",
    type=POSITIVE_INTEGER,
    default=64,
    show_default=True,
    help="Maximum number of images in flight; further requests get a 503.",
)
@click.option(
    "--client-timeout",
    "--client-seconds",
    type=POSITIVE_INTEGER,
    default=30,
    show_default=True,
    help="Seconds that a client may take to send a request, or stay idle.",
)
@click.option(
    "--upload-mb",
    type=click.FloatRange(min=0, min_open=True),
    help="Maximum image size in MB.  [default: the model's limits.upload_mb]",
)
@click.option(
    "--sample-dir",
    "--sample",
    "sample_directory",
    metavar="DIR",
    help="Save low-confidence images to this directory, for labeling.",
)
@click.option(
    "--sample-cap",
    "max_samples",
    type=POSITIVE_INTEGER,
    default=5000,
    show_default=True,
    help="Maximum number of images saved per month.",
)
@variant_option
def serve_model(terminal: Terminal, out: str, **options: Any) -> None:
    """Start the HTTP inference server.

    Given an output directory, it loads each newly pushed version. If PIXELRAIL_TOKEN is set,
    clients must send it as a bearer token.
    """
    from pixelrail.serving.gateway import server, service
    from pixelrail.serving.gateway.auth import get_bearer_token
    from pixelrail.serving.model_source import ModelSource

    source, token = ModelSource.from_path(out), get_bearer_token()
    terminal.show_service_logs()
    config = service.GatewayConfig(token=token, **options)
    server.run_server(
        source, config, lambda url: terminal.print_line(f"Serving {out} at {url}", "green")
    )

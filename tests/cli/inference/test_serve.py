import pytest

from pixelrail.cli.inference.serve import serve_model
from pixelrail.serving.gateway.service import GatewayConfig


@pytest.mark.parametrize(
    "flags",
    [
        ("--max-queue-size", "--client-timeout", "--sample-dir"),
        ("--queue", "--client-seconds", "--sample"),
    ],
    ids=["primary", "aliases"],
)
def test_serve_maps_flags_to_gateway_config(flags):
    arguments = [f"{flag}={value}" for flag, value in zip(flags, (3, 7, "samples"), strict=True)]
    options = serve_model.make_context("serve", ["out", *arguments]).params
    del options["out"], options["verbose"]
    config = GatewayConfig(token=None, **options)
    assert (config.max_queue_size, config.client_timeout) == (3, 7)
    assert config.sample_directory == "samples"

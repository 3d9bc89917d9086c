import socket

import pytest

from pixelrail.pipeline.metadata.store import open_store
from pixelrail.schema.errors import PixelrailError
from pixelrail.schema.output_directory import METADATA_URL_VARIABLE, OutputDirectory


def test_open_store_names_unreachable_server(tmp_path, monkeypatch):
    with socket.socket() as closed_port:
        closed_port.bind(("127.0.0.1", 0))
        address = f"127.0.0.1:{closed_port.getsockname()[1]}"
        monkeypatch.setenv(METADATA_URL_VARIABLE, f"mysql://ada@{address}/runs")
        with pytest.raises(PixelrailError, match=f"database runs at {address} as ada"):
            open_store(OutputDirectory.from_path(tmp_path))

import time

import pytest
from image_datasets import make_class_files, make_config, write_files

from pixelrail.pipeline.metadata.store import open_store
from pixelrail.pipeline.runners.orchestrated import OrchestratedRun
from pixelrail.schema.errors import PixelrailError
from pixelrail.schema.output_directory import (
    METADATA_PASSWORD_VARIABLE,
    METADATA_URL_VARIABLE,
    OutputDirectory,
)

pytestmark = pytest.mark.cluster

WAIT_TIMEOUT_SECONDS = 8


@pytest.fixture(scope="module")
def mysql_options():
    return [f"--wait-timeout={WAIT_TIMEOUT_SECONDS}"]


@pytest.fixture
def directory(mysql_port, mysql_password, tmp_path, monkeypatch):
    monkeypatch.setenv(METADATA_URL_VARIABLE, f"mysql://pixelrail@127.0.0.1:{mysql_port}/pixelrail")
    monkeypatch.setenv(METADATA_PASSWORD_VARIABLE, mysql_password)
    return OutputDirectory.from_path(tmp_path / "out")


def test_run_node_records_node_that_outlasts_wait_timeout(directory, tmp_path, monkeypatch):
    from pixelrail.components.ingestion import example_gen

    def store_rows_slowly(*arguments, store_rows=example_gen.store_rows):
        time.sleep(WAIT_TIMEOUT_SECONDS + 2)
        store_rows(*arguments)

    monkeypatch.setattr(example_gen, "store_rows", store_rows_slowly)
    config = make_config(write_files(tmp_path / "images", make_class_files()))
    run = OrchestratedRun(config, directory, "slow")
    run.run_node("ExampleGen", push=True)
    assert [(node.id, node.state) for node in run.load_record().nodes] == [("ExampleGen", "done")]


def test_open_store_names_server_for_wrong_password(directory, mysql_port, monkeypatch):
    monkeypatch.setenv(METADATA_PASSWORD_VARIABLE, "hunter2")
    with pytest.raises(PixelrailError, match=f"127.0.0.1:{mysql_port}") as caught:
        open_store(directory)
    assert "hunter2" not in str(caught.value)

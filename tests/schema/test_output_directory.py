import pytest
from image_datasets import write_files

from pixelrail.pipeline.metadata.history import History
from pixelrail.schema.errors import UsageError
from pixelrail.schema.output_directory import OutputDirectory


@pytest.mark.parametrize(
    "name", ["checkpoints/user.pt", "cache/a", "artifacts/a", "report.html", "metadata.sqlite"]
)
def test_create_rejects_directory_with_conflicting_files(tmp_path, name):
    with pytest.raises(UsageError, match=name.partition("/")[0]):
        OutputDirectory.from_path(write_files(tmp_path, {name: "user content"})).create()
    assert not (tmp_path / "pixelrail.json").exists()


def test_create_accepts_unrelated_files_and_empty_cache(tmp_path):
    (write_files(tmp_path, {"notes.txt": "user content"}) / "cache").mkdir()
    OutputDirectory.from_path(tmp_path).create()
    OutputDirectory.from_path(write_files(tmp_path, {"cache/entry": "entry"})).create()
    assert (tmp_path / "pixelrail.json").exists()


def test_history_open_does_not_create_missing_database(tmp_path):
    with pytest.raises(UsageError, match="PIXELRAIL_METADATA"):
        History.open(write_files(tmp_path, {"serving/app.py": "user content"}))
    assert not (tmp_path / "metadata.sqlite").exists()

import zipfile

import pytest

from pixelrail.pipeline import archive
from pixelrail.pipeline.operations import lock
from pixelrail.schema.errors import UsageError
from pixelrail.schema.output_directory import OutputDirectory


@pytest.fixture
def output_path(tmp_path):
    OutputDirectory.from_path(root := tmp_path / "out").create()
    (root / "artifacts" / "empty [1]").mkdir(parents=True)
    (root / "artifacts" / "猫").write_bytes(b"\0\1")
    return root


def test_restore_recreates_files_and_empty_directories(output_path, tmp_path):
    archive.save(output_path, tmp_path / "drive" / "saved.zip")
    archive.restore(tmp_path / "drive" / "saved.zip", restored := tmp_path / "restored")
    assert OutputDirectory.from_existing(restored)
    assert (restored / "artifacts" / "empty [1]").is_dir()
    assert (restored / "artifacts" / "猫").read_bytes() == b"\0\1"
    assert [path.name for path in (tmp_path / "drive").iterdir()] == ["saved.zip"]


def test_restore_rejects_existing_directory(output_path, tmp_path):
    archive.save(output_path, tmp_path / "saved.zip")
    with pytest.raises(UsageError, match="exists"):
        archive.restore(tmp_path / "saved.zip", output_path)


def test_restore_rejects_unrelated_zip_file(tmp_path):
    zipfile.ZipFile(tmp_path / "images.zip", "w").close()
    with pytest.raises(UsageError, match="no output directory"):
        archive.restore(tmp_path / "images.zip", tmp_path / "restored")
    assert not (tmp_path / "restored").exists()


def test_save_rejects_nested_archive_path_and_locked_directory(output_path, tmp_path):
    with pytest.raises(UsageError, match="inside"):
        archive.save(output_path, output_path / "saved.zip")
    with (
        lock.lock_directory(OutputDirectory.from_path(output_path), "a run"),
        pytest.raises(lock.DirectoryLockedError),
    ):
        archive.save(output_path, tmp_path / "saved.zip")

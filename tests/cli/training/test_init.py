import pytest
from image_datasets import make_class_files, make_mask_files, write_files

from pixelrail.schema.config.loader import load_config


@pytest.mark.parametrize(
    ("files", "task"), [(make_class_files(), "classify"), (make_mask_files(), "segment")]
)
def test_init_writes_defaults_and_never_overwrites(cli, tmp_path, files, task):
    dataset = write_files(tmp_path / '猫: "#1" {x}', files)
    cli("init", dataset.name, cwd=tmp_path)
    config_path = tmp_path / "pixelrail.yaml"
    assert load_config(config_path) == load_config(dataset, [f"task={task}"])
    assert str(tmp_path) not in config_path.read_text("utf-8")

    config_path.write_text("# edited")
    second_process = cli("init", dataset.name, cwd=tmp_path, check=False)
    assert (second_process.returncode, config_path.read_text()) == (2, "# edited")

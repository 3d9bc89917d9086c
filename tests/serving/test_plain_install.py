"""Inference and `check` must work with only the base requirements of pyproject.toml."""

import json
import socket
import subprocess
import sys
import tomllib
from importlib import metadata
from pathlib import Path

import pytest
from packaging.requirements import Requirement
from packaging.utils import canonicalize_name
from video_files import make_frames, write_video

PROJECT = tomllib.loads((Path(__file__).parents[2] / "pyproject.toml").read_text())["project"]
# None in `sys.modules` makes both `import` and `find_spec` treat a module as absent.
SCRIPT = """
import sys
sys.modules.update(dict.fromkeys(set(sys.argv.pop(1).split()) - set(sys.modules)))
import pixelrail.serving.gateway.server
from pixelrail.cli.main import main
main()
"""


def list_distributions(requirements, extras=()):
    """Yield the names of `requirements` and of their transitive requirements."""
    for requirement in map(Requirement, requirements):
        marker = requirement.marker
        if not marker or any(marker.evaluate({"extra": extra}) for extra in ("", *extras)):
            yield canonicalize_name(requirement.name)
            dependencies = metadata.requires(requirement.name) or ()
            yield from list_distributions(dependencies, requirement.extras)


@pytest.fixture(scope="module")
def absent_modules():
    installed = {"pixelrail", *list_distributions(PROJECT["dependencies"])}
    return {
        module
        for module, names in metadata.packages_distributions().items()
        if module.isidentifier() and installed.isdisjoint(map(canonicalize_name, names))
    } - sys.stdlib_module_names


@pytest.fixture
def run_plain(absent_modules):
    def run_command(*arguments, exit_code=0):
        command = [sys.executable, "-c", SCRIPT, " ".join(absent_modules), *arguments]
        process = subprocess.run(command, capture_output=True, text=True, timeout=300)
        assert process.returncode == exit_code, process.stdout + process.stderr
        return process

    return run_command


def test_base_requirements_exclude_large_packages(absent_modules):
    assert {"tensorflow", "keras", "scipy", "matplotlib", "onnx", "pyarrow", "uv"} <= absent_modules


def test_classifier_commands_need_no_extra(run_plain, classification_run, images):
    out = classification_run.out
    assert json.loads(run_plain("predict", out, images[0], "--json").stdout)["labels"]
    assert "onnx" in run_plain("inspect", out, images[0]).stdout
    assert "Similarity" in run_plain("explain", out, images[0]).stdout
    assert "rift" in run_plain("drift", out, *images[:20]).stdout
    assert "accuracy" in run_plain("evaluate", out, classification_run.data).stdout
    assert "rust" in run_plain("check", classification_run.data).stdout


def test_export_needs_no_extra(run_plain, classification_run, tmp_path):
    run_plain("export", classification_run.out, "--format", "triton", "-o", tmp_path)
    assert (tmp_path / "pixelrail/1/model.onnx").is_file()


def test_segmenter_commands_need_no_extra(run_plain, segmentation_run, mask_images, tmp_path):
    run_plain("predict", segmentation_run.out, mask_images[0], "--overlays", tmp_path)
    assert len(list(tmp_path.glob("*.overlay.png"))) == 1
    assert "IoU" in run_plain("evaluate", segmentation_run.out, segmentation_run.data).stdout


def test_predict_names_remedies_for_version_without_onnx(
    run_plain, classification_run, copy_output, edit_json, images
):
    out = copy_output(classification_run)
    with edit_json(out / "serving/1/assets.extra/card.json") as card:
        del card["variants"]
    message = run_plain("predict", out, images[0], exit_code=2).stderr
    assert "pixelrail export" in message and "`tensorflow` extra" in message


def test_commands_name_missing_extra(run_plain, classification_run):
    assert "pixelrail setup" in run_plain("runs", classification_run.out, exit_code=1).stderr
    with socket.create_server(("127.0.0.1", 0)) as listener:
        url = f"http://127.0.0.1:{listener.getsockname()[1]}/out"
        assert "`remote` extra" in run_plain("drift", url, exit_code=1).stderr


def test_predict_names_parquet_extra(run_plain, classification_run, images, tmp_path):
    command = "predict", classification_run.out, images[0], "--parquet", tmp_path / "t.parquet"
    assert "`parquet` extra" in run_plain(*command, exit_code=1).stderr
    assert not list(tmp_path.iterdir())


def test_predict_needs_only_video_extra(run_plain, absent_modules, classification_run, tmp_path):
    video = write_video(tmp_path / "a.mp4", make_frames(2))
    command = "predict", classification_run.out, video, "--overlays", tmp_path
    assert "`video` extra" in run_plain(*command, exit_code=2).stderr
    absent_modules.remove("av")
    try:
        assert "frame 1" in run_plain(*command).stdout
    finally:
        absent_modules.add("av")

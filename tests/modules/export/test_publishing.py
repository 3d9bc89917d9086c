import uuid

import pytest
from upath import UPath

from pixelrail.modules.export.publishing import publish_version
from pixelrail.schema.errors import ModelRejectedError
from pixelrail.schema.output_directory import OutputDirectory
from pixelrail.schema.records.model_card import (
    EXTRA_ASSETS_DIRECTORY,
    ONNX_FILES,
    ModelCard,
    VariantCard,
)


@pytest.fixture
def model(classification_run):
    return UPath(classification_run.out) / "serving/1"


@pytest.fixture(params=["disk", "bucket"])
def output_directory(request, tmp_path):
    return OutputDirectory.from_path(
        tmp_path if request.param == "disk" else f"memory://{uuid.uuid4()}"
    )


def publish_model(output_directory, model, **options):
    return publish_version(output_directory, model, model / EXTRA_ASSETS_DIRECTORY, **options)


def test_publish_version_copies_model_and_updates_card(output_directory, model):
    assert publish_model(output_directory, model, champion=None, run="first") == 1
    assert publish_model(output_directory, model, champion=1, run="second") == 2
    path = output_directory.get_version_path(2)
    card = ModelCard.from_saved_model(path)
    assert (card.version, card.run) == (2, "second")
    probes_file = f"{EXTRA_ASSETS_DIRECTORY}/probes.json"
    for name in ("saved_model.pb", "variables/variables.index", probes_file):
        assert (path / name).read_bytes() == (model / name).read_bytes()


@pytest.mark.parametrize("is_passed", [True, False])
def test_publish_version_omits_excluded_variant(output_directory, model, tmp_path, is_passed):
    extras, card = UPath(tmp_path) / "extras", ModelCard.from_saved_model(model)
    variants = card.variants | {"onnx-float32": VariantCard(passed=is_passed)}
    card.model_copy(update={"variants": variants}).write(extras / "card.json")
    (extras / "probes.json").write_bytes(b"{}")
    publish_version(output_directory, model, extras, champion=None, run="first")
    publish_model(output_directory, output_directory.get_version_path(1), champion=1, run="copy")
    for version in map(output_directory.get_version_path, (1, 2)):
        assert (version / ONNX_FILES["onnx-float32"]).exists() == is_passed
    assert (model / EXTRA_ASSETS_DIRECTORY / "probes.json").read_bytes() != b"{}"


def test_publish_version_links_weights(model, tmp_path):
    directory = OutputDirectory.from_path(tmp_path)
    publish_model(directory, model, champion=None, run="first")
    publish_model(directory, directory.get_version_path(1), champion=1, run="copy")
    first, second = tmp_path / "serving/1", tmp_path / "serving/2"
    for name in ("variables/variables.data-00000-of-00001", ONNX_FILES["onnx-float32"]):
        assert (first / name).samefile(second / name)


def test_publish_version_rejects_stale_champion(output_directory, model):
    publish_model(output_directory, model, champion=None, run="first")
    with pytest.raises(
        ModelRejectedError, match="evaluated against no model, but version 1 is served"
    ):
        publish_model(output_directory, model, champion=None, run="late")
    assert output_directory.list_complete_versions() == [1]


def test_publish_version_serves_nothing_after_partial_failure(output_directory, model, tmp_path):
    publish_model(output_directory, model, champion=None, run="first")
    ModelCard.from_saved_model(model).write(UPath(tmp_path) / "no-probes/card.json")
    with pytest.raises(FileNotFoundError):
        publish_version(
            output_directory, model, UPath(tmp_path) / "no-probes", champion=1, run="broken"
        )
    assert output_directory.get_served_version() == 1
    assert (
        publish_model(output_directory, model, champion=1, run="third")
        == output_directory.get_served_version()
    )

import huggingface_hub
import pytest
from huggingface_hub import constants

from pixelrail.modules.backbones.weights import PRESET_REVISIONS, PRESETS, find_weights
from pixelrail.schema.errors import PixelrailError

OTHER_REVISION = "0" * 40


@pytest.fixture
def requested_revisions(tmp_path, monkeypatch):
    """Use an empty Hub cache in `tmp_path`, and record each download, which fails."""
    revisions = []

    def fail_download(repository, revision, allow_patterns):
        revisions.append(revision)
        raise ConnectionError

    monkeypatch.setattr(constants, "HF_HUB_CACHE", str(tmp_path))
    monkeypatch.setattr(huggingface_hub, "snapshot_download", fail_download)
    return revisions


def write_snapshot(cache, revision):
    """Cache `revision` of resnet18, point `main` at it, and return the path of its tensors."""
    root = cache / "models--timm--resnet18.a1_in1k"
    snapshot = root / "snapshots" / revision
    snapshot.mkdir(parents=True)
    (snapshot / "config.json").write_text("{}")
    (snapshot / "model.safetensors").write_text(revision)
    (root / "refs").mkdir(exist_ok=True)
    (root / "refs" / "main").write_text(revision)
    return snapshot / "model.safetensors"


def test_presets_all_have_revision():
    assert PRESET_REVISIONS.keys() == PRESETS.keys()


def test_find_weights_pins_preset_but_not_hub_name(tmp_path, requested_revisions):
    pinned = write_snapshot(tmp_path, PRESET_REVISIONS["resnet18"])
    main = write_snapshot(tmp_path, OTHER_REVISION)
    assert find_weights("resnet18").tensors_path == pinned
    assert find_weights(PRESETS["resnet18"]).tensors_path == main
    assert str(main) == huggingface_hub.try_to_load_from_cache(
        "timm/resnet18.a1_in1k", main.name, cache_dir=tmp_path
    )
    assert not requested_revisions


def test_find_weights_uses_cached_main_offline(tmp_path, requested_revisions):
    with pytest.raises(PixelrailError, match="Could not download"):
        find_weights("resnet18")
    main = write_snapshot(tmp_path, OTHER_REVISION)
    assert find_weights("resnet18").tensors_path == main
    assert requested_revisions == [PRESET_REVISIONS["resnet18"]] * 2


def test_find_weights_digest_detects_corrupt_cache(tmp_path, requested_revisions):
    tensors_path = write_snapshot(tmp_path, PRESET_REVISIONS["resnet18"])
    digest = find_weights("resnet18").card.digest
    tensors_path.write_text(OTHER_REVISION)
    assert find_weights("resnet18").card.digest != digest


def test_find_weights_uses_only_requested_revision(tmp_path, requested_revisions):
    older = write_snapshot(tmp_path, "1" * 40)
    write_snapshot(tmp_path, OTHER_REVISION)
    assert find_weights(f"{PRESETS['resnet18']}@{'1' * 40}").tensors_path == older
    with pytest.raises(PixelrailError, match="Could not download"):
        find_weights(f"{PRESETS['resnet18']}@v2")
    assert requested_revisions == ["v2"]

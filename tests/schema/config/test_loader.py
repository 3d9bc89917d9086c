import pytest

from pixelrail.schema.config.loader import load_config
from pixelrail.schema.errors import UsageError

CONFIG = "data:\n  path: images\ntrain:\n  epochs: 3\n"


@pytest.fixture
def load_yaml(tmp_path):
    def write_and_load(content, *overrides):
        file = tmp_path / "pixelrail.yaml"
        file.write_bytes(content.encode() if isinstance(content, str) else content)
        return load_config(file, overrides)

    return write_and_load


@pytest.mark.parametrize(
    "content",
    [
        CONFIG,
        "\ufeff" + CONFIG.replace("\n", "\r\n"),
        CONFIG.encode("utf-16"),
        f"---\n# comment\n{CONFIG}gate:\n",
        CONFIG.replace("3", "'3'"),
        '{"data": {"path": "images"}, "train": {"epochs": 3}}',
    ],
)
def test_load_config_accepts_variants_and_resolves_relative_paths(load_yaml, tmp_path, content):
    config = load_yaml(content)
    assert (config.data.path, config.train.epochs) == (str(tmp_path / "images"), 3)


def test_load_config_keeps_class_names_as_text_and_parses_numbers(load_yaml):
    config = load_yaml(
        "data: {path: a, classes: [007, no, 1.10, 2024-01-01]}\ntrain: {learning_rate: 1e-3}"
    )
    assert config.data.classes == ("007", "no", "1.10", "2024-01-01")
    assert config.train.learning_rate == 0.001


def test_load_config_resolves_override_paths_from_working_directory(
    load_yaml, tmp_path, monkeypatch
):
    monkeypatch.chdir(tmp_path.parent)
    config = load_yaml(CONFIG, "train.epochs=5", "data.schema=s.pbtxt", "gate.slices=[site]")
    assert (config.train.epochs, config.gate.slices) == (5, ("site",))
    assert config.data.pinned_schema == str(tmp_path.parent / "s.pbtxt")


def test_load_config_keeps_urls_and_backbone_names():
    config = load_config("memory://bucket/images", ["model.backbone=resnet18"])
    assert (config.data.path, config.model.backbone) == ("memory://bucket/images", "resnet18")


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (CONFIG.replace("epochs", "epoch"), r"`train.epoch`: did you mean `train.epochs`\?"),
        (CONFIG + "seed: 1\n", r"did you mean `train.seed`\?"),
        (CONFIG + "  epochs: 4\n", "line 5: `epochs` is set twice"),
        (CONFIG + "gate: {min: 85}\n", "`gate.min: 85`: should be less than or equal to 1"),
        (CONFIG + "gate:\n  min: 0,85\n", "`gate.min: 0,85`: should be a valid number"),
        (CONFIG.replace("  epochs", "\tepochs"), "line 4"),
        (CONFIG + "gate: !!python/name:os.getcwd\n", "line 5"),
        (CONFIG + "gate: !!map text\n", "line 5"),
        ("train: {epochs: 3}\n", "`data` is missing"),
        ("", "has no settings"),
        ("data: {path: café}".encode("cp1252"), "not UTF-8"),
    ],
)
def test_load_config_error_names_key_or_line(load_yaml, content, message):
    with pytest.raises(UsageError, match=message):
        load_yaml(content)


def test_load_config_rejects_override_without_value(load_yaml):
    with pytest.raises(UsageError, match="write KEY=VALUE"):
        load_yaml(CONFIG, "train.epochs")


@pytest.mark.parametrize(
    "key",
    [
        *("train.batch_size", "train.finetune_batch_size", "train.epochs", "train.finetune_epochs"),
        *("train.patience", "train.seed", "tune.trials", "preprocess.overlap"),
        *("limits.megapixels", "limits.file_mb", "limits.upload_mb"),
    ],
)
def test_load_config_rejects_huge_number(load_yaml, key):
    with pytest.raises(UsageError, match=rf"pixelrail\.yaml: `{key}: 10000000000`.*less than"):
        load_yaml(CONFIG, f"{key}=10000000000")


ALIAS_BOMB = "[&a0 [x], {}]".format(
    ", ".join(f"&a{level + 1} [{', '.join([f'*a{level}'] * 9)}]" for level in range(9))
)


@pytest.mark.parametrize(
    ("value", "cause"),
    [
        (ALIAS_BOMB, "aliases expanded"),
        ("[" * 5000 + "]" * 5000, "nested more than"),
        ("&a [*a]", "inside its own anchor"),
        ("!!int abc", "tag"),
    ],
    ids=["alias bomb", "nested lists", "recursive alias", "invalid tag"],
)
def test_load_config_rejects_pathological_yaml(load_yaml, value, cause):
    with pytest.raises(UsageError, match=rf"pixelrail\.yaml.*{cause}"):
        load_yaml(f"{CONFIG}beam_args: {value}")
    with pytest.raises(UsageError, match=f"--set beam_args.*{cause}"):
        load_yaml(CONFIG, f"beam_args={value}")


def test_load_config_expands_anchors_and_merge_keys(load_yaml):
    nodes = "{Trainer: &pod {gpus: 1}, Tuner: *pod, Evaluator: {<<: *pod, retries: 2}}"
    config = load_yaml(f"{CONFIG}kubeflow:\n  nodes: {nodes}", "kubeflow.nodes.Tuner.gpus=4")
    assert [pod.gpus for pod in config.kubeflow.nodes.values()] == [1, 4, 1]

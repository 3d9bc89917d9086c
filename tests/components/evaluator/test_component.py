from pixelrail.components import base
from pixelrail.components.evaluator.component import Evaluator
from pixelrail.modules.tasks.anomaly.targets import get_false_positive_rate
from pixelrail.schema.config.loader import load_config
from pixelrail.schema.output_directory import OutputDirectory


def test_evaluator_settings_include_false_positive_rate(tmp_path):
    config = load_config(tmp_path, ["train.false_positive_rate=0.15"])
    settings = base.pack_settings(
        config, OutputDirectory.from_path(tmp_path), Evaluator.CONFIG_KEYS
    )
    assert get_false_positive_rate(base.unpack_settings({base.SETTINGS: settings})[0]) == 0.15


def test_unpack_settings_omits_key_that_node_does_not_declare(tmp_path):
    config = load_config(tmp_path, ["train.seed=3", "model.finetune=true"])
    settings = base.pack_settings(config, OutputDirectory.from_path(tmp_path), ["train.epochs"])
    unpacked, _ = base.unpack_settings({base.SETTINGS: settings})
    assert (unpacked.train.epochs, unpacked.data) == ("auto", config.data)
    assert not hasattr(unpacked.train, "seed") and not hasattr(unpacked, "model")
    assert load_config(tmp_path, []).model.finetune is False

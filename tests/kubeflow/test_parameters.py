import pytest

from pixelrail.kubeflow import parameters
from pixelrail.schema.config.loader import load_config
from pixelrail.schema.errors import UsageError


def test_unpack_config_round_trips_with_default_parameters():
    settings = ["train.learning_rate=1e-05", "model.finetune=true", "data.schema=/a.pbtxt"]
    config = load_config("/mnt/pixelrail/images", settings)
    packed = parameters.pack_config(config)
    assert parameters.unpack_config(packed, parameters.get_defaults(config)) == config


def test_unpack_config_applies_parameters_without_yaml_parsing():
    packed = parameters.pack_config(load_config("/mnt/pixelrail/images"))
    config = parameters.unpack_config(
        packed, {"data_path": "/mnt/a: [b] #c", "learning_rate": "0.02"}
    )
    assert (config.data.path, config.train.learning_rate) == ("/mnt/a: [b] #c", 0.02)
    with pytest.raises(UsageError, match="Run parameter `epochs: many`"):
        parameters.unpack_config(packed, {"epochs": "many"})


def test_unpack_config_reads_data_path_list():
    config = load_config("/mnt/a", ["data.path=[/mnt/a, /mnt/b]"])
    packed = parameters.pack_config(config)
    assert parameters.unpack_config(packed, parameters.get_defaults(config)) == config
    with pytest.raises(UsageError, match="is not a JSON list of paths"):
        parameters.unpack_config(packed, {"data_path": "[/mnt/a]"})

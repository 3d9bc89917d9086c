import pytest
import tensorflow as tf

from pixelrail.modules.inference import devices
from pixelrail.runtime import gpu
from pixelrail.schema.errors import UsageError


@pytest.fixture
def unusable_gpu(tmp_path, monkeypatch):
    (tmp_path / "nvidia0").touch()
    monkeypatch.setattr(gpu, "DEVICE_DIRECTORY", tmp_path)
    monkeypatch.setattr(tf.config, "list_physical_devices", lambda kind: [])
    monkeypatch.delenv("CUDA_VISIBLE_DEVICES", raising=False)


@pytest.mark.parametrize(("names", "remedy"), [(["T4"], "and-cuda"), ([], "LD_LIBRARY_PATH")])
def test_prepare_training_devices_rejects_unusable_gpu(unusable_gpu, monkeypatch, names, remedy):
    monkeypatch.setattr(devices, "list_gpu_names", lambda: names)
    with pytest.raises(UsageError, match=f"{remedy}.*CUDA_VISIBLE_DEVICES=-1"):
        devices.prepare_training_devices()


@pytest.mark.parametrize("value", ["", "-1"])
def test_prepare_training_devices_accepts_hidden_gpu_and_disables_tf32(
    unusable_gpu, monkeypatch, value
):
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", value)
    tf.config.experimental.enable_tensor_float_32_execution(True)
    devices.prepare_training_devices()
    assert not tf.config.experimental.tensor_float_32_execution_enabled()

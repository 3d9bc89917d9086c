import pytest


@pytest.mark.slow
@pytest.mark.parametrize("task", ["classify", "segment"])
def test_demo_pushes_and_predicts(cli, tmp_path, task):
    process = cli("demo", "--task", task, "--out", tmp_path, "--set", "train.epochs=12")
    assert "Pushed version 1" in process.stdout
    assert process.stdout.count(f"{task}-new-photos") == 4

from pixelrail.modules.preprocessing.transform_graph import load_transformer
from pixelrail.schema.records.preprocessing import PreprocessingSpec


def test_load_transformer_shares_instance_across_calling_conventions(classification_run):
    graph_path = min((classification_run.out / "artifacts/Transform/transform_graph").iterdir())
    arguments = str(graph_path), "classify", PreprocessingSpec(resize=128)
    assert load_transformer(*arguments, False) is load_transformer(*arguments, include_frames=False)

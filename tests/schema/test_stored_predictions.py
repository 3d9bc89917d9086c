from pixelrail.schema.records.model_card import Probe, ProbePrediction, ProbeSet, VariantProbes


def test_probe_set_stores_any_fields_of_a_task_per_variant():
    probe = Probe(name="a", content=b"", pixels_sha256="", boxes=[[1, 2]])
    own = VariantProbes(predictions=[ProbePrediction(boxes=[[1, 3]])], feature_tolerance=1)
    content = ProbeSet(probes=[probe], variants={"onnx-int8": own}).model_dump_json()
    probes = ProbeSet.model_validate_json(content)
    assert dict(probes.get_probes("float32")[0])["boxes"] == [[1, 2]]
    assert dict(probes.get_probes("onnx-int8")[0])["boxes"] == [[1, 3]]

"""ParityCheck: fail the run if the SavedModel shows skew, and exclude an ONNX variant that does."""

import functools

from tfx.types import standard_artifacts

from pixelrail.components import base
from pixelrail.components.artifacts import ParityReport
from pixelrail.data.images.probe_images import LARGE_PROBE_NAME, generate_probe_images
from pixelrail.modules.export.parity import (
    PARITY_FILE,
    REFERENCE_PREDICTIONS_FILE,
    ReferencePredictions,
    build_probes,
    check_parity,
    load_parity_cases,
    run_saved_model,
    select_variant_files,
)
from pixelrail.modules.export.publishing import SAVED_MODEL_DIRECTORY
from pixelrail.modules.export.variant_checks import VARIANTS_FILE, VariantChecks, check_variants
from pixelrail.modules.inference.shared_backends import load_saved_model
from pixelrail.modules.preprocessing.transform_graph import load_transformer
from pixelrail.schema.node_ids import NodeId
from pixelrail.schema.records.model_card import PROBES_FILE


class ParityCheck(base.Component):
    NODE_ID = NodeId.PARITY_CHECK
    SPEC_CLASS = base.make_spec_class(
        {
            "examples": standard_artifacts.Examples,
            "transformed": standard_artifacts.Examples,
            "transform_graph": standard_artifacts.TransformGraph,
            "model": standard_artifacts.Model,
        },
        {"parity": ParityReport},
    )

    @staticmethod
    def execute(execution: base.Execution) -> None:
        inputs, report = execution.inputs, execution.outputs["parity"]
        directory = inputs["model"] / SAVED_MODEL_DIRECTORY
        model = load_saved_model(directory)
        references = ReferencePredictions.read(inputs["model"] / REFERENCE_PREDICTIONS_FILE)
        load_cases = functools.partial(
            load_parity_cases, inputs["examples"], inputs["transformed"], references
        )
        check_parity(model, load_cases(), references.precision).write(report / PARITY_FILE)
        graph, card = str(inputs["transform_graph"]), model.card
        transformer = load_transformer(graph, card.task, card.preprocessing, include_frames=False)
        # A tiled model does not decode this probe at a reduced scale, and it has most of the tiles.
        skipped_name = LARGE_PROBE_NAME if card.preprocessing.tile else None
        files = [probe for probe in generate_probe_images() if probe[0] != skipped_name]
        probe_outputs = run_saved_model(model, files)
        probes = build_probes(card, probe_outputs, transformer.preprocess_image)
        image_outputs = run_saved_model(model, select_variant_files(load_cases()))
        variants, probes = check_variants(directory, probes, probe_outputs, image_outputs)
        VariantChecks(variants=variants).write(report / VARIANTS_FILE)
        probes.write(report / PROBES_FILE)

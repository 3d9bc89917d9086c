"""Evaluator: score the candidate on the test split and gate it against the served version."""

import functools
import itertools
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

import apache_beam as beam
from tfx.types import standard_artifacts
from upath import UPath

from pixelrail.components import base
from pixelrail.components.artifacts import ImageAudit, ParityReport
from pixelrail.components.evaluator.beam_scoring import (
    OVERALL,
    EvaluationSpec,
    read_slice_results,
    score_examples,
    select_test_records,
)
from pixelrail.components.evaluator.variant_verdicts import (
    describe_exclusions,
    gate_variants,
    select_champion_variant,
)
from pixelrail.components.sharding import batch_images, write_tasks
from pixelrail.components.validation.champion_check import ChampionDriver
from pixelrail.data.storage.records import read_index
from pixelrail.modules.evaluation.baseline import Baseline, select_unseen_images
from pixelrail.modules.evaluation.gate import evaluate_gate
from pixelrail.modules.evaluation.video_sources import merge_video_sources, widen_intervals
from pixelrail.modules.export.parity import PARITY_FILE
from pixelrail.modules.export.publishing import SAVED_MODEL_DIRECTORY
from pixelrail.modules.export.variant_checks import VARIANTS_FILE, VariantChecks
from pixelrail.modules.tasks.registry import get_task
from pixelrail.runtime import progress
from pixelrail.schema.config.sections import Config
from pixelrail.schema.feature_keys import SLICE_PREFIX
from pixelrail.schema.node_ids import NodeId
from pixelrail.schema.output_directory import OutputDirectory
from pixelrail.schema.records.dataset import (
    AUDIT_FILE,
    IMAGES_FILE,
    Audit,
    ImageRecord,
    load_image_list,
    read_image_list,
)
from pixelrail.schema.records.evaluation import VERDICT_FILE, Verdict
from pixelrail.schema.records.model_card import (
    CARD_FILE,
    PIXEL_SIGNATURES,
    PROBES_FILE,
    ModelCard,
    ParityResult,
    ProbeSet,
)

MAX_SLICE_VALUES = 20
SLICE_SAMPLE_SIZE = 500


@dataclass(frozen=True)
class EvaluatorInputs:
    """The directories of the Evaluator's input artifacts."""

    examples: UPath
    audit: UPath
    model: UPath
    parity: UPath


def evaluate_candidate(
    inputs: EvaluatorInputs,
    config: Config,
    output_directory: OutputDirectory,
    make_pipeline: Callable[[], beam.Pipeline],
    output: UPath,
) -> tuple[Verdict, ModelCard]:
    """Return the gate's verdict, and the model card to push the candidate with."""
    candidate = ModelCard.from_saved_model(inputs.model / SAVED_MODEL_DIRECTORY)
    parity = ParityResult.read(inputs.parity / PARITY_FILE)
    version = output_directory.get_served_version()
    images = load_image_list(inputs.audit / IMAGES_FILE)
    unseen = select_unseen_images(images, (image for image in images if image.split != "test"))
    sources, undivided = merge_video_sources(unseen, images), merge_video_sources(unseen, images, 1)
    baseline, compared_ids = _load_baseline(output_directory, version, candidate, config, images)
    compared_ids = compared_ids.intersection(sources)
    variants = VariantChecks.read(inputs.parity / VARIANTS_FILE).variants
    champion = output_directory.get_version_path(version) if version and compared_ids else None
    evaluation = get_task(candidate.task).evaluation
    spec = EvaluationSpec(
        candidate=inputs.model / SAVED_MODEL_DIRECTORY,
        champion=champion,
        champion_class_names=baseline.class_names if baseline else {},
        champion_variant=select_champion_variant(champion) if champion else "float32",
        variants=tuple(name for name, variant in variants.items() if variant.passed),
        slices=_select_slice_columns(inputs, config),
        cache=output_directory.cache / "answers",
        adds_synthetic=evaluation.needs_synthetic_records([i for i in images if i.id in sources]),
    )
    records = select_test_records(inputs.examples, sources, compared_ids)
    with (
        progress.show_bar("Scoring test images", len(sources)),
        write_tasks(batch_images(records), output) as tasks,
        make_pipeline() as pipeline,
    ):
        score_examples(pipeline, tasks, spec, output)
    results = read_slice_results(output)
    apply_gate = functools.partial(evaluate_gate, config, evaluation, candidate.classes, baseline)
    verdict, variants = gate_variants(variants, results, apply_gate, config.gate)
    if verdict.overall and len({*undivided.values()}) < len({*sources.values()}):
        verdict = verdict.model_copy(
            update={"overall": widen_intervals(verdict.overall, undivided)}
        )
    notes = [*verdict.notes, *(() if verdict.reasons else describe_exclusions(variants))]
    if count := sum(image.split == "test" and image.id not in sources for image in images):
        notes.append(f"Test images not scored because they are copies of training images: {count}.")
    if baseline and baseline.is_comparable and (count := len(sources) - len(compared_ids)):
        notes.append(
            "Test images excluded from the comparison, since the served model trained on them "
            f"or on a copy: {count}."
        )
    verdict_fields = {
        "notes": tuple(notes),
        "champion_version": version,
        "error_examples": results[OVERALL].error_examples if verdict.overall else (),
    }
    card_fields = {
        "metrics": evaluation.get_metrics(verdict.overall.candidate) if verdict.overall else {},
        "parity": parity,
        "precisions": tuple(
            name
            for name in PIXEL_SIGNATURES
            if name == "float32" or (name in variants and variants[name].passed)
        ),
        "variants": variants,
        "class_map": config.data.class_map,
        "accumulated_drop": verdict.accumulated_drop,
    }
    return verdict.model_copy(update=verdict_fields), candidate.model_copy(update=card_fields)


def _load_baseline(
    output_directory: OutputDirectory,
    version: int | None,
    candidate: ModelCard,
    config: Config,
    images: Sequence[ImageRecord],
) -> tuple[Baseline | None, frozenset[str]]:
    """Return the served version as a baseline, and the test images that it can be scored on."""
    if version is None:
        return None, frozenset()
    champion = ModelCard.from_saved_model(output_directory.get_version_path(version))
    baseline = Baseline.from_cards(champion, candidate, config.data)
    if not baseline.is_comparable:
        return baseline, frozenset()
    image_list = output_directory.root / champion.artifact / IMAGES_FILE
    if not image_list.exists():
        reason = f"the list of its training images, {image_list}, is missing"
        return replace(baseline, incomparable_reason=reason), frozenset()
    return baseline, frozenset(select_unseen_images(images, read_image_list(image_list)))


def _select_slice_columns(inputs: EvaluatorInputs, config: Config) -> tuple[str, ...]:
    """Return the columns in `gate.slices`, plus the low-cardinality ones for the report."""
    columns = Audit.read(inputs.audit / AUDIT_FILE).slices
    values: dict[str, set[bytes | None]] = {name: set() for name in columns}
    sample_size = SLICE_SAMPLE_SIZE if columns else 0
    for record in itertools.islice(read_index(inputs.examples, "test"), sample_size):
        for name, distinct_values in values.items():
            distinct_values.add(record.fields.get(SLICE_PREFIX + name))
    reported = {name for name in columns if len(values[name]) <= MAX_SLICE_VALUES}
    return tuple(name for name in columns if name in reported or name in config.gate.slices)


class EvaluatorDriver(ChampionDriver):
    def compute_cache_key(self, config: Config, output_directory: OutputDirectory) -> str:
        """The verdict also depends on whether the champion's image list exists."""
        has_image_list = False
        if version := output_directory.get_served_version():
            card = ModelCard.from_saved_model(output_directory.get_version_path(version))
            path = output_directory.root / card.artifact / IMAGES_FILE
            has_image_list = bool(card.artifact) and path.exists()
        return f"{super().compute_cache_key(config, output_directory)} {has_image_list}"


class Evaluator(base.BeamComponent):
    NODE_ID = NodeId.EVALUATOR
    SPEC_CLASS = base.make_spec_class(
        {
            "examples": standard_artifacts.Examples,
            "audit": ImageAudit,
            "model": standard_artifacts.Model,
            "parity": ParityReport,
        },
        {
            "evaluation": standard_artifacts.ModelEvaluation,
            "blessing": standard_artifacts.ModelBlessing,
        },
    )
    CONFIG_KEYS = ("gate", "train.false_positive_rate")
    DRIVER_CLASS = EvaluatorDriver

    @staticmethod
    def execute(execution: base.Execution) -> None:
        inputs = EvaluatorInputs(**execution.inputs)
        output, blessing = execution.outputs["evaluation"], execution.outputs["blessing"]
        verdict, card = evaluate_candidate(
            inputs, execution.config, execution.output_directory, execution.make_pipeline, output
        )
        verdict.write(blessing / VERDICT_FILE)
        card.write(blessing / CARD_FILE)
        probes = ProbeSet.read(inputs.parity / PROBES_FILE)
        probes.select_variants(card.variants).write(blessing / PROBES_FILE)
        # The stock Evaluator's markers, for other components and ML Metadata clients.
        (blessing / ("BLESSED" if verdict.blessed else "NOT_BLESSED")).write_bytes(b"")
        artifact = execution.get_output_artifact("blessing")
        artifact.set_int_custom_property("blessed", int(verdict.blessed))
        artifact.set_int_custom_property("champion_version", verdict.champion_version or 0)

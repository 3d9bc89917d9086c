"""Pusher: publish a blessed model atomically, depending on the served version."""

import uuid
from typing import Literal

from tfx.types import standard_component_specs
from upath import UPath

from pixelrail.components import base
from pixelrail.modules.export.publishing import SAVED_MODEL_DIRECTORY, publish_version
from pixelrail.schema.config.sections import Config
from pixelrail.schema.node_ids import NodeId
from pixelrail.schema.output_directory import OutputDirectory
from pixelrail.schema.records.evaluation import VERDICT_FILE, Verdict
from pixelrail.schema.records.model_card import CARD_FILE, ModelCard

PushOutcome = Literal["pushed", "unchanged", "held", "refused"]


def push_if_blessed(
    output_directory: OutputDirectory, model: UPath, blessing: UPath, run: str, push: bool
) -> PushOutcome:
    """Publish the model, unless it is refused, already served, or held for `promote`."""
    verdict, version = Verdict.read(blessing / VERDICT_FILE), output_directory.get_served_version()
    champion = version and ModelCard.from_saved_model(output_directory.get_version_path(version))
    if verdict.state == "refused":
        return "refused"
    if champion and champion.model_id == ModelCard.read(blessing / CARD_FILE).model_id:
        return "pushed" if champion.run == run else "unchanged"  # equal when this run is retried
    if verdict.state == "held" or not push or (champion and champion.rollback_of):
        return "held"
    source = model / SAVED_MODEL_DIRECTORY
    publish_version(output_directory, source, blessing, champion=verdict.champion_version, run=run)
    return "pushed"


class PusherDriver(base.CacheKeyDriver):
    def compute_cache_key(self, config: Config, output_directory: OutputDirectory) -> str:
        """Return a unique key to disable caching: the outcome depends on the served version."""
        return uuid.uuid4().hex


class Pusher(base.Component):
    """`custom_config` is "true" to push a blessed model, or "false" to hold it."""

    NODE_ID = NodeId.PUSHER
    SPEC_CLASS = base.make_spec_class({}, {}, standard_component_specs.PusherSpec)
    DRIVER_CLASS = PusherDriver

    @staticmethod
    def execute(execution: base.Execution) -> None:
        output_directory = execution.output_directory
        model, blessing = execution.inputs["model"], execution.inputs["model_blessing"]
        push = execution.properties["custom_config"] == "true"
        outcome = push_if_blessed(output_directory, model, blessing, execution.run_id, push)
        version = output_directory.get_served_version() if outcome == "pushed" else None
        artifact = execution.get_output_artifact("pushed_model")
        artifact.set_string_custom_property("outcome", outcome)
        # The properties that the stock Pusher sets, for other ML Metadata clients.
        artifact.set_int_custom_property("pushed", int(bool(version)))
        if version:
            destination = str(output_directory.get_version_path(version))
            artifact.set_string_custom_property("pushed_destination", destination)
            artifact.set_string_custom_property("pushed_version", str(version))

"""Base classes for components: declaration, settings, execution and cache keys.

With `pipeline/runners/tfx_compat.py`, this is the only file that uses TFX's private APIs.
"""

import json
import pkgutil
from collections.abc import Iterable, Mapping
from typing import Any, ClassVar

from tfx import types
from tfx.components.tuner import executor as tuner_executor
from tfx.dsl.components.base import base_driver as legacy_driver
from tfx.dsl.components.base.base_beam_component import BaseBeamComponent
from tfx.dsl.components.base.base_beam_executor import BaseBeamExecutor
from tfx.dsl.components.base.base_component import BaseComponent
from tfx.dsl.components.base.base_executor import BaseExecutor
from tfx.dsl.components.base.executor_spec import BeamExecutorSpec, ExecutorClassSpec
from tfx.orchestration.portable import base_driver, data_types
from tfx.proto.orchestration import driver_output_pb2
from tfx.types import artifact_utils
from tfx.types.component_spec import ChannelParameter, ExecutionParameter
from upath import UPath

from pixelrail.components.sharding import PipelineFactory
from pixelrail.runtime.hashing import compute_code_fingerprint
from pixelrail.schema.base import Section
from pixelrail.schema.config.sections import Config
from pixelrail.schema.node_ids import NodeId
from pixelrail.schema.output_directory import OutputDirectory

Artifacts = dict[str, list[types.Artifact]]
Properties = dict[str, Any]
ArtifactTypes = Mapping[str, type[types.Artifact]]

SETTINGS = "settings"
CACHE_KEY = "stamp"


def make_spec_class(
    inputs: ArtifactTypes, outputs: ArtifactTypes, base: type[types.ComponentSpec] | None = None
) -> type[types.ComponentSpec]:
    """Return a component spec with a `settings` parameter, extending `base` if given."""

    def make_channels(artifact_types: ArtifactTypes) -> dict[str, ChannelParameter]:
        return {key: ChannelParameter(type=value) for key, value in artifact_types.items()}

    class Spec(types.ComponentSpec):
        PARAMETERS: ClassVar = getattr(base, "PARAMETERS", {}) | {
            SETTINGS: ExecutionParameter(type=str)
        }
        INPUTS: ClassVar = getattr(base, "INPUTS", {}) | make_channels(inputs)
        OUTPUTS: ClassVar = getattr(base, "OUTPUTS", {}) | make_channels(outputs)

    return Spec


def pack_settings(config: Config, output_directory: OutputDirectory, keys: Iterable[str]) -> str:
    """Serialize only the config sections or `keys` that a node reads, so others leave it cached."""
    include: dict[str, Any] = {"data": True}
    for section, _, key in (name.partition(".") for name in keys):
        include[section] = {*include.get(section, ()), key} if key else True
    values, code = config.model_dump(mode="json", include=include), compute_code_fingerprint()
    settings = {"config": values, "out": str(output_directory.root), "code": code}
    return json.dumps(settings, sort_keys=True)


def unpack_settings(properties: Mapping[str, Any]) -> tuple[Config, OutputDirectory]:
    """Parse `settings`. Reading a key outside the node's `CONFIG_KEYS` raises `AttributeError`."""
    settings = json.loads(properties[SETTINGS])
    config = Config.model_validate(settings["config"])
    _delete_defaults(config)
    for _, section in config:
        if isinstance(section, Section):
            _delete_defaults(section)
    return config, OutputDirectory.from_path(settings["out"])


def _delete_defaults(section: Section) -> None:
    """`pack_settings` writes every key of a node, so a default would replace the user's value."""
    for name in type(section).model_fields.keys() - section.model_fields_set:
        del vars(section)[name]


def get_paths(artifacts: Artifacts) -> dict[str, UPath]:
    """Return the directory of each key's single artifact, omitting keys that have none."""
    return {
        key: UPath(artifact_utils.get_single_uri(instances))
        for key, instances in artifacts.items()
        if instances
    }


def has_beam_args(executor: BaseBeamExecutor) -> bool:
    """Return whether the pipeline passed any Beam arguments to `executor`."""
    return bool(executor._beam_pipeline_args)


class Execution:
    """One execution of a component. `inputs` and `outputs` map keys to artifact directories."""

    def __init__(
        self, executor: BaseExecutor, inputs: Artifacts, outputs: Artifacts, properties: Properties
    ) -> None:
        self._executor, self._input_artifacts, self._output_artifacts = executor, inputs, outputs
        self.inputs, self.outputs = get_paths(inputs), get_paths(outputs)
        self.properties = properties
        self.config, self.output_directory = unpack_settings(properties)
        self.run_id: str = executor._context.pipeline_run_id

    @property
    def make_pipeline(self) -> PipelineFactory:
        """The Beam pipeline factory. Only a `BeamComponent` has one."""
        return self._executor._make_beam_pipeline

    def get_output_artifact(self, key: str) -> types.Artifact:
        """Return an output artifact, whose properties TFX stores when the execution ends."""
        return self._output_artifacts[key][0]

    def run_executor(self, executor_class: type[BaseExecutor], properties: Properties) -> None:
        """Run one of TFX's stock executors on this execution's artifacts."""
        executor = executor_class(self._executor._context)
        executor.Do(self._input_artifacts, self._output_artifacts, properties)

    def search_hyperparameters(self, properties: Properties) -> None:
        """Run the search of TFX's Tuner, and write only its `best_hyperparameters` output."""
        temporary_directory = self._executor._get_tmp_dir()
        tuner = tuner_executor.search(
            self._input_artifacts, properties, temporary_directory, print_tuning_summary=False
        )
        tuner_executor.write_best_hyperparameters(tuner, self._output_artifacts)


class Executor(BaseExecutor):
    """Calls `execute` of the component class, whose import path TFX stores as the node's type."""

    def Do(
        self, input_dict: Artifacts, output_dict: Artifacts, exec_properties: Properties
    ) -> None:
        component_class = pkgutil.resolve_name(self._context.pipeline_node.node_info.type.name)
        component_class.execute(Execution(self, input_dict, output_dict, exec_properties))


class BeamExecutor(Executor, BaseBeamExecutor):
    """An `Executor` that can create Beam pipelines."""


class Component(BaseComponent):
    """A node. A subclass sets `NODE_ID` and `SPEC_CLASS`, and implements `execute`."""

    NODE_ID: ClassVar[NodeId]
    CONFIG_KEYS: ClassVar[tuple[str, ...]] = ()  # the sections or keys that it reads besides `data`
    PARAMETERS: ClassVar[Mapping[str, Any]] = {}  # constant execution properties
    EXECUTOR_SPEC = ExecutorClassSpec(Executor)

    def __init__(self, config: Config, output_directory: OutputDirectory, **arguments: Any) -> None:
        """`arguments` are the input channels and parameters of `SPEC_CLASS`."""
        arguments[SETTINGS] = pack_settings(config, output_directory, self.CONFIG_KEYS)
        for key, output in self.SPEC_CLASS.OUTPUTS.items():
            if not output.optional:
                arguments[key] = types.Channel(type=output.type)
        # Not `super()`: a stock component among the base classes would build its own spec.
        BaseComponent.__init__(self, self.SPEC_CLASS(**self.PARAMETERS, **arguments))
        self.with_id(self.NODE_ID.value)

    @staticmethod
    def execute(execution: Execution) -> None:
        """Read the inputs and write the outputs."""
        raise NotImplementedError


class BeamComponent(Component, BaseBeamComponent):
    """A node that receives `beam_args`, which also become part of its cache key."""

    EXECUTOR_SPEC = BeamExecutorSpec(BeamExecutor)


class CacheKeyDriver(legacy_driver.BaseDriver, base_driver.BaseDriver):
    """Extends a node's cache key with state that is known only at run time, like file contents."""

    inputs: Artifacts
    settings: str

    def __init__(self, metadata_handle: Any) -> None:
        legacy_driver.BaseDriver.__init__(self, metadata_handle)
        base_driver.BaseDriver.__init__(self, metadata_handle)
        self.metadata_handle = metadata_handle

    def compute_cache_key(self, config: Config, output_directory: OutputDirectory) -> str | None:
        """Return the text to add to the cache key, if any. It runs before TFX's cache lookup."""
        raise NotImplementedError

    def run(self, execution_info: data_types.ExecutionInfo) -> driver_output_pb2.DriverOutput:
        properties = execution_info.exec_properties
        self.inputs, self.settings = execution_info.input_dict, str(properties[SETTINGS])
        output = driver_output_pb2.DriverOutput()
        if (cache_key := self.compute_cache_key(*unpack_settings(properties))) is not None:
            output.exec_properties[CACHE_KEY].string_value = cache_key
        return output

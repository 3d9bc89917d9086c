"""Write a Triton model repository, with one model for the Python backend."""

from importlib import resources

from upath import UPath

from pixelrail.schema.records.model_card import VariantName
from pixelrail.serving.export.directory_writer import ExportFiles, find_replaced_files, write_export
from pixelrail.serving.model import Model
from pixelrail.serving.model_version import ModelVersion
from pixelrail.serving.output_tensors import describe_outputs

MODEL_NAME = "pixelrail"
CONFIG_FILE = "config.pbtxt"
# The config has no `name`, so renaming the directory renames the model.
CONFIG_TEMPLATE = """\
backend: "python"
max_batch_size: 0  # the first dimension is the request's number of images
input {{ name: "image" data_type: TYPE_STRING dims: [-1] }}
{outputs}
instance_group {{ kind: KIND_CPU count: 1 }}
version_policy {{ specific {{ versions: [{version}] }} }}
parameters {{ key: "variant" value {{ string_value: "{variant}" }} }}
"""


def write_repository(
    repository: UPath,
    version: ModelVersion,
    files: ExportFiles,
    primary: VariantName,
    served_variant: VariantName | None,
) -> UPath:
    """Add a version directory with `files`, then switch the config to it. Return that directory."""
    prediction = Model(version.path, version, variant=primary).predict(
        version.read_probes()[0].content
    )
    outputs = (
        f'output {{ name: "{output.name}" data_type: TYPE_{output.datatype} '
        f"dims: {list(output.shape)} }}".replace("TYPE_BYTES", "TYPE_STRING")
        for output in describe_outputs(prediction)
    )
    config = CONFIG_TEMPLATE.format(
        outputs="\n".join(outputs), version=version.number, variant=served_variant or "auto"
    )
    model_directory, config_files = repository / MODEL_NAME, {CONFIG_FILE: config.encode()}
    find_replaced_files(model_directory, config_files)  # fail before anything is written
    script = resources.files(__package__).joinpath("triton_model.py").read_bytes()
    directory = model_directory / str(version.number)
    write_export(directory, {"model.py": script, **files}, primary)
    write_export(model_directory, config_files)
    return directory

"""StatisticsGen that runs in memory unless `beam_args` are given.

Building the stock Beam graph takes seconds, and the input is only a few numbers per image.
"""

import tensorflow as tf
import tensorflow_data_validation as tfdv
from tensorflow_data_validation.statistics.stats_impl import generate_statistics_in_memory
from tfx import components
from tfx.components.statistics_gen import executor
from tfx.dsl.components.base import executor_spec
from tfx_bsl.coders.example_coder import ExamplesToRecordBatchDecoder

from pixelrail.components import base
from pixelrail.components.validation.schemas import STATISTICS_FILE
from pixelrail.runtime.filesystem import write_atomically
from pixelrail.schema.feature_keys import get_split_directory
from pixelrail.schema.records.dataset import SPLITS


class StatisticsGenExecutor(executor.Executor):
    def Do(
        self,
        input_dict: base.Artifacts,
        output_dict: base.Artifacts,
        exec_properties: base.Properties,
    ) -> None:
        if base.has_beam_args(self):
            super().Do(input_dict, output_dict, exec_properties)
            return
        options = tfdv.StatsOptions.from_json(exec_properties["stats_options_json"])
        examples = base.get_paths(input_dict)["examples"]
        output = base.get_paths(output_dict)["statistics"]
        for split in SPLITS:
            files = [str(file) for file in get_split_directory(examples, split).iterdir()]
            records = list(tf.data.TFRecordDataset(files).as_numpy_iterator())
            rows = ExamplesToRecordBatchDecoder().DecodeBatch(records)
            statistics = generate_statistics_in_memory(rows, options)
            path = get_split_directory(output, split) / STATISTICS_FILE
            write_atomically(path, statistics.SerializeToString())
        output_dict["statistics"][0].split_names = input_dict["examples"][0].split_names


class StatisticsGen(components.StatisticsGen):
    EXECUTOR_SPEC = executor_spec.BeamExecutorSpec(StatisticsGenExecutor)

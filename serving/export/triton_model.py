"""A Pixelrail model for Triton's Python backend. `pixelrail export` copies this to model.py.

The backend's Python environment must have the `pixelrail` package. It needs no extra.
"""

import json
from pathlib import Path
from typing import Any

from pixelrail.schema.errors import InvalidImageError
from pixelrail.serving.model import Model
from pixelrail.serving.output_tensors import stack_outputs


class TritonPythonModel:
    def initialize(self, arguments: dict[str, str]) -> None:
        variant = json.loads(arguments["model_config"])["parameters"]["variant"]["string_value"]
        self._model = Model(Path(__file__).parent, variant=None if variant == "auto" else variant)

    def execute(self, requests: list[Any]) -> list[Any]:
        return [self._predict_request(request) for request in requests]

    def _predict_request(self, request: Any) -> Any:
        import triton_python_backend_utils as backend  # exists only in Triton's process

        files = backend.get_input_tensor_by_name(request, "image").as_numpy()
        try:
            if not files.size:
                raise InvalidImageError("`image` is empty. Send at least one file.")
            outputs = stack_outputs(self._model.predict(list(map(bytes, files))))
        except InvalidImageError as error:
            failure = backend.TritonError(str(error), backend.TritonError.INVALID_ARG)
            return backend.InferenceResponse(error=failure)
        return backend.InferenceResponse([backend.Tensor(*output) for output in outputs.items()])

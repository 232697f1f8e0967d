"""What Triton's Python back end runs, in a repository that `trtx triton` wrote."""

import json
from collections.abc import Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

import numpy as np
import triton_python_backend_utils as backend

import trtx
from trtx import TrtxError
from trtx.tooling import choose_profile, device_for_gpu, submit_joined, why_not_joined
from trtx_serve._batches import Arrays, Batching, finish_warming, is_out_of_memory, warm_up


class TritonPythonModel:
    def initialize(self, arguments: Mapping[str, str]) -> None:
        """The proof is made anew, since the file may have been replaced, or the configuration edited."""
        config = json.loads(arguments["model_config"])
        parameters = {key: value["string_value"] for key, value in config["parameters"].items()}
        index = int(arguments["model_instance_device_id"])
        device = f"{parameters['device']}:{index}" if "device" in parameters else device_for_gpu(index)
        file = Path(arguments["model_repository"], arguments["model_version"], "model.trtx")
        self._model = model = trtx.open(file, device=device)
        refusal = why_not_joined(model.graph, model.settings) if config["max_batch_size"] else "Triton joins none"
        self._batching = Batching(model.settings.profiles, int(parameters["max_batch"]), refusal)
        warm_up(model, self._batching)
        finish_warming(model, self._batching, at_once=1)

    def execute(self, requests: Sequence[Any]) -> list[Any]:
        inputs = [self._inputs(request) for request in requests]
        fitting = [number for number, one in enumerate(inputs) if self._fits(one)]
        groups = [[fitting[at] for at in group] for group in self._batching.groups([inputs[at] for at in fitting])]
        calls = [(group, submit_joined(self._model, [inputs[at] for at in group])) for group in groups if group[1:]]
        answers: dict[int, Arrays] = {}
        for group, call in calls:
            with suppress(TrtxError):  # each of them is then run alone
                answers.update(zip(group, call.result(), strict=True))
        return [self._response(request, inputs[at], answers.get(at)) for at, request in enumerate(requests)]

    def finalize(self) -> None:
        self._model.close()

    def _inputs(self, request: Any) -> Arrays:
        """Triton has no 0-d tensors, so those come and go with the shape [1]."""
        inputs = {}
        for name, type_ in self._model.graph.inputs.items():
            array = backend.get_input_tensor_by_name(request, name).as_numpy()
            inputs[name] = array if type_.ndim else array.reshape(())
        return inputs

    def _fits(self, inputs: Arrays) -> bool:
        with suppress(TrtxError):
            choose_profile(self._batching.profiles, inputs)
            return True
        return False

    def _response(self, request: Any, inputs: Arrays, outputs: Arrays | None) -> Any:
        try:
            outputs = outputs or self._model.run(inputs)
        except TrtxError as error:
            code = backend.TritonError.UNAVAILABLE if is_out_of_memory(error) else backend.TritonError.INVALID_ARG
            return backend.InferenceResponse(error=backend.TritonError(str(error), code))
        tensors = [
            backend.Tensor(name, np.ascontiguousarray(outputs[name])) for name in request.requested_output_names()
        ]
        return backend.InferenceResponse(tensors)

"""`Predictor`: handles around a compiled model."""

import copy
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from trtx import Array, Model, TrtxError
from trtx_paddle.inference._config import Config
from trtx_paddle.inference._paddle_only import NO_INNER_TENSORS, refused
from trtx_paddle.inference._runner import Runner
from trtx_paddle.inference._tensor import Tensor
from trtx_paddle.inference._threads import Callers, Request


class Output(np.ndarray[Any, Any]):
    """A NumPy array with the one method of `paddle.Tensor` that callers of `run([...])` use."""

    def numpy(self) -> Array:
        return np.asarray(self)


class Predictor:
    def __init__(self, config: Config) -> None:
        if not isinstance(config, Config):
            raise TrtxError("A predictor takes a Config from trtx_paddle.inference. Import both from there.")
        self._runner = Runner(config._options)
        self._make_handles()

    @property
    def model(self) -> Model | None:
        """trtx's own addition: the latest build. One of wider ranges may replace and close it."""
        return self._runner.model.latest

    def get_input_names(self) -> list[str]:
        return list(self._inputs)

    def get_output_names(self) -> list[str]:
        return list(self._outputs)

    def get_input_handle(self, name: str) -> Tensor:
        return _handle(self._inputs, name, "input")

    def get_output_handle(self, name: str) -> Tensor:
        return _handle(self._outputs, name, "output")

    def run(self, inputs: Sequence[Any] | None = None) -> list[Output] | None:
        """Run on the handles' data. Given arrays, in the order of the input names, it returns the outputs."""
        self._callers.current.outputs = {}  # after a failure, the last results must not pass for new ones
        if inputs is None:
            request = self._callers.take()
        elif isinstance(inputs, list | tuple) and len(inputs) == len(self._inputs):
            request = Request(dict(zip(self._inputs, inputs, strict=True)))
        else:
            raise TrtxError(f"run takes nothing, or a list with an array for each of: {', '.join(self._inputs)}.")
        self._callers.answer(request, self._runner.run(request.arrays))
        return None if inputs is None else [handle.copy_to_cpu().view(Output) for handle in self._outputs.values()]

    def clone(self) -> "Predictor":
        """A predictor with handles of its own. It shares the weights, and its calls overlap with this one's."""
        clone = copy.copy(self)
        clone._make_handles()
        return clone

    def clear_intermediate_tensor(self) -> None:
        """Inner tensors live in buffers that every run reuses, so there is nothing to clear."""

    def try_shrink_memory(self) -> int:
        """The bytes released: none, as trtx keeps no pool beyond what the model needs."""
        return 0

    register_input_hook = register_output_hook = refused(NO_INNER_TENSORS)

    def _make_handles(self) -> None:
        graph = self._runner.graph
        self._callers = callers = Callers(graph.inputs)
        self._inputs = {name: Tensor(name, type_.dtype, callers, is_input=True) for name, type_ in graph.inputs.items()}
        self._outputs = {name: Tensor(name, np.dtype(np.float32), callers, is_input=False) for name in graph.outputs}


def _handle(handles: Mapping[str, Tensor], name: str, kind: str) -> Tensor:
    if name not in handles:
        raise TrtxError(f"The model has no {kind} {name!r}. Its {kind}s: {', '.join(handles)}.")
    return handles[name]


def create_predictor(config: Config) -> Predictor:
    return Predictor(config)


class PredictorPool:
    def __init__(self, config: Config, size: int) -> None:
        first = Predictor(config)
        self._predictors = [first.clone() for _ in range(size)]

    def retrieve(self, index: int) -> Predictor:
        return self._predictors[index]

    retrive = retrieve  # Paddle 2.6's spelling

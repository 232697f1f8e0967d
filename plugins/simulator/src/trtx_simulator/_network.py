"""Reads the layers of a network back, and holds each one's results to what TensorRT inferred."""

from collections.abc import Iterable
from typing import Any, TypeAlias

import numpy as np

from trtx import Array, TrtxError, trt
from trtx_simulator._layers import RULES
from trtx_simulator._layers.rule import inputs_of
from trtx_simulator._types import held_type, rounded, widened

Key: TypeAlias = Any
"""An `ITensor`. The bindings give the same object for a tensor for as long as that object lives."""
Values: TypeAlias = dict[Key, Array]

_BOUNDARY_CLASSES = {
    "TRIP_LIMIT": "ITripLimitLayer",
    "RECURRENCE": "IRecurrenceLayer",
    "ITERATOR": "IIteratorLayer",
    "LOOP_OUTPUT": "ILoopOutputLayer",
    "CONDITION": "IConditionLayer",
    "CONDITIONAL_OUTPUT": "IIfConditionalOutputLayer",
}


class LayerFault(TrtxError):
    """A layer, given by its name, cannot be evaluated."""

    def __init__(self, layer: str, message: str) -> None:
        super().__init__(message)
        self.layer = layer


class Node:
    """One layer, as a step."""

    def __init__(self, layer: Any) -> None:
        self.kind: str = trt.ILayer.type.fget(layer).name  # a pooling layer has a `type` of its own
        if class_name := RULES[self.kind].class_name if self.kind in RULES else _BOUNDARY_CLASSES.get(self.kind):
            layer.__class__ = getattr(trt, class_name)
        self.layer = layer
        self.inputs: list[Key] = RULES[self.kind].inputs(layer) if self.kind in RULES else inputs_of(layer)
        self.reads: list[Key] = [tensor for tensor in self.inputs if tensor is not None]
        # An assertion has no output. It stands for its own, so that it can be asked for like any tensor.
        self.writes: list[Key] = [layer.get_output(index) for index in range(layer.num_outputs)] or [self]
        self._declared: list[tuple[str, tuple[int, ...]]] = []

    def fault(self, message: str) -> LayerFault:
        return LayerFault(self.layer.name, f"its {self.kind} layer cannot run: {message}")

    def check_known(self) -> None:
        if self.kind not in RULES:
            raise self.fault("the simulator does not evaluate such a layer here. Run it on a GPU.")

    def run(self, values: Values) -> None:
        rule = RULES[self.kind]
        taken = np.asarray if rule.narrow else widened
        try:
            results = rule.evaluate(self.layer, *(None if key is None else taken(values[key]) for key in self.inputs))
        except (ValueError, IndexError, ZeroDivisionError, MemoryError) as error:
            raise self.fault(str(error).strip()) from error
        if self.kind == "ASSERTION":
            values[self] = results
        else:
            self.store(values, results if isinstance(results, tuple) else [results])

    def store(self, values: Values, results: Iterable[Array]) -> None:
        self._declared = self._declared or [(tensor.dtype.name, tuple(tensor.shape)) for tensor in self.writes]
        for tensor, (dtype, shape), result in zip(self.writes, self._declared, results, strict=True):
            value = np.asarray(result)
            fits = value.ndim == len(shape) and all(a in (b, -1) for a, b in zip(shape, value.shape, strict=True))
            if not fits or _family(value.dtype) != _family(held_type(dtype)):
                raise self.fault(
                    f"TensorRT infers {dtype}{list(shape)}, but the simulator computes {value.dtype}{list(value.shape)}"
                )
            values[tensor] = value if value.dtype == np.float16 and dtype == "HALF" else rounded(value, dtype)


def _family(dtype: np.dtype[Any]) -> str:
    return "i" if dtype.kind == "u" else dtype.kind

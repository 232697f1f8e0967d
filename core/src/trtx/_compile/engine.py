"""Converts a group of ops into a TensorRT network."""

from collections.abc import Callable, Mapping, Sequence

import numpy as np

from trtx._compile.precision import Widths
from trtx._compile.survey import Survey
from trtx._errors import TrtxError, Unsupported
from trtx._ir.graph import Op
from trtx._ir.reference import OpError, evaluate
from trtx._ir.types import FLOAT32, FLOAT64, Array, DType
from trtx._net.apply import apply
from trtx._net.constants import DoesNotFit
from trtx._net.net import Net
from trtx._net.network import Network
from trtx._net.tensor import Tensor
from trtx._net.tensorrt import to_trt, trt
from trtx._program.program import Check, EngineStep, Status
from trtx._program.settings import Profile

_NAME_BYTES = 4095


class Declined(Exception):
    """An op that converted alone does not among its neighbours, where TensorRT may know less of its sizes."""

    def __init__(self, op: Op, reason: str) -> None:
        self.op, self.reason = op, reason


class EngineConversion:
    def __init__(self, survey: Survey, widths: Widths, origins: Mapping[Op, Sequence[Op]]) -> None:
        self._survey, self._widths, self._origins = survey, widths, origins
        self._net = Net(Network())
        self._net.precision = survey.settings.precision
        self._tensors: dict[str, Tensor] = {}
        self._layers: dict[str, tuple[str, ...]] = {}

    def convert(
        self,
        ops: Sequence[Op],
        profiles: Sequence[Profile],
        outputs: Sequence[str],
        stored_type: Callable[[str], DType],
        status_name: str | None,
    ) -> EngineStep:
        """`profiles` name the inputs. `stored_type` is asked of an output only once its op is converted."""
        net, inputs = self._net, tuple(profiles[0])
        for name in (*inputs, *outputs):
            _check_binding(name)
        for name in inputs:
            sizes = zip(*(shape for profile in profiles for shape in profile[name]), strict=True)
            shape = [seen[0] if len(set(seen)) == 1 else -1 for seen in sizes]
            self._tensors[name] = net.tensor(net.raw.add_input(name, to_trt(stored_type(name)), shape))
        wanted = set(outputs)
        for op in ops:
            self._convert(op, fold=wanted.isdisjoint(op.writes))
            for name in op.writes:
                if name in wanted:
                    self._mark_output(name, stored_type(name))
            self._name_layers(op)
        labels = tuple(dict.fromkeys(str(origin) for op in ops for origin in self._origins[op]))
        requirements = tuple(net.network.requirements)
        status = self._mark_status(status_name) if status_name and net.network.faults else None
        return EngineStep(
            inputs, tuple(outputs), tuple(profiles), labels, self._layers, requirements, b"", net.network, status
        )

    def _mark_status(self, name: str) -> Status:
        net, faults = self._net, self._net.network.faults[::-1]  # the largest number wins, and must be the first fault
        numbers = [net.reduce(failed.to(np.int32), trt.ReduceOperation.MAX, range(failed.ndim)) for _, failed in faults]
        words = net.stack([net.maximum(one, 0) * number for number, one in enumerate(numbers, 1)], 0)
        self._tensors[name] = net.reduce(words, trt.ReduceOperation.MAX, [0], keepdims=True)
        self._mark_output(name, np.dtype(np.int32))
        return Status(name, tuple(Check(message) for message, _ in faults))

    def _convert(self, op: Op, *, fold: bool) -> None:
        converter = self._survey.registry.converters[op.type]
        if fold and all(self._operand(name).value is not None for name in op.reads):
            for name, value in evaluate(converter, op, self._value).items():
                self._add_constant(name, value)
            return
        while True:
            self._net.dtype = self._widths.compute_type(op)
            try:
                results = apply(self._net, converter, op, self._adjusted)
                break
            except DoesNotFit as unfit:
                self._widths.widen(op, overflows=unfit.overflows)
            except Unsupported as declined:
                raise Declined(op, str(declined)) from declined
        for name, tensor in results.items():
            if tensor.ndim != self._survey.optimal(name).ndim:
                raise OpError(f"{op}: its converter gives {tensor!r} here, but {self._survey.type(name)} alone.")
        self._tensors.update(results)
        self._widths.ran(op)

    def _operand(self, name: str) -> Tensor:
        if name not in self._tensors:
            self._add_constant(name, self._survey.constants[name])
        return self._tensors[name]

    def _value(self, name: str) -> Array:
        return np.asarray(self._tensors[name].value, self._survey.optimal(name).dtype)

    def _add_constant(self, name: str, value: Array) -> None:
        self._tensors[name] = self._net.constant(value, FLOAT32 if value.dtype == FLOAT64 else value.dtype)

    def _adjusted(self, name: str) -> Tensor:
        tensor = self._operand(name)
        if self._widths.is_adjustable(name):
            tensor = tensor.to(self._net.dtype)
        tensor.min_shape = self._survey.min_shape(name)
        return tensor

    def _mark_output(self, name: str, dtype: DType) -> None:
        net = self._net
        net.dtype = FLOAT32
        # A layer of its own, because the tensor may be an input, or another output as well.
        tensor = self._tensors[name].to(FLOAT32 if dtype == np.uint8 else dtype)  # uint8 can only come from a cast
        layer = net.raw.add_cast(tensor.raw, to_trt(dtype)) if dtype == np.uint8 else net.raw.add_identity(tensor.raw)
        raw = layer.get_output(0)
        raw.name = name
        net.raw.mark_output(raw)

    def _name_layers(self, op: Op) -> None:
        labels = tuple(map(str, self._origins[op]))
        for index in range(len(self._layers), self._net.raw.num_layers):
            layer = self._net.raw.get_layer(index)
            layer.name = layer.metadata = f"{op.type}#{index}#"  # a fused kernel keeps its layers' metadata
            self._layers[layer.name] = labels


def _check_binding(name: str) -> None:
    encoded = name.encode(errors="replace")
    if not 0 < len(encoded) <= _NAME_BYTES or "\0" in name or encoded.decode() != name:
        raise TrtxError(
            f"TensorRT cannot name a tensor {name[:80]!r}: a name is 1 to {_NAME_BYTES} bytes of UTF-8, with no NUL."
        )

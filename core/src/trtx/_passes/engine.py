"""Converts the region of an engine into a TensorRT network."""

import numpy as np

from trtx._errors import TrtxError
from trtx._ir.graph import CAST, Graph, Op
from trtx._ir.reference import OpError, evaluate
from trtx._ir.traits import Competes
from trtx._ir.types import FLOAT32, FLOAT64, DType
from trtx._net.apply import apply
from trtx._net.net import Net
from trtx._net.network import Network
from trtx._net.tensor import Tensor
from trtx._net.tensorrt import to_trt, trt
from trtx._passes.batching import may_pad
from trtx._passes.carrying import Carriers
from trtx._passes.context import Context
from trtx._program.program import Check, EngineStep, Status
from trtx._program.settings import Range

_NAME_BYTES = 4095


class EngineConversion:
    def __init__(self, body: Graph, context: Context) -> None:
        self._body, self._values, self._context = body, body.values, context
        self._net = Net(Network())
        self._net.precision = context.settings.precision
        self._tensors: dict[str, Tensor] = {}
        self._layers: dict[str, tuple[str, ...]] = {}
        self._overflows: list[tuple[str, Tensor]] = []
        self._carriers = Carriers(body, context.catalog)
        self._outputs = set(body.outputs)

    def step(self) -> EngineStep:
        net, body, values = self._net, self._body, self._values
        for name in (*body.inputs, *body.outputs):
            _check_binding(name)
        for name, type_ in body.inputs.items():
            self._tensors[name] = net.tensor(net.raw.add_input(name, to_trt(type_.dtype), self._bound_shape(name)))
        for op in body.ops:
            self._convert(op)
            for name in op.notes.watches:
                self._watch(name, op)
            for name in op.writes:
                if name in self._outputs:
                    self._mark_output(name, self._tensors[name], values[name].dtype)
            self._name_layers(op)
        count = len(self._context.settings.profiles)
        profiles = tuple({name: Range(*values[name].range(index)) for name in body.inputs} for index in range(count))
        labels = tuple(dict.fromkeys(str(origin) for op in body.ops for origin in op.notes.origins))
        requirements, status = tuple(net.network.requirements), self._status()
        return EngineStep(
            tuple(body.inputs),
            tuple(body.outputs),
            profiles,
            labels,
            self._layers,
            requirements,
            b"",
            net.network,
            status,
            not self._context.holders and may_pad(body, self._context.catalog),
            any(values[name].by_data for name in body.inputs),
        )

    def _bound_shape(self, name: str) -> list[int]:
        """A size of which nothing is proven may have been the same at every point, and is then built so."""
        ranges = (self._values[name].range(index) for index in range(len(self._context.settings.profiles)))
        return [seen[0] if len(set(seen)) == 1 else -1 for seen in zip(*(s for r in ranges for s in r), strict=True)]

    def _convert(self, op: Op) -> None:
        net, values = self._net, self._values
        if op.type == CAST:
            net.dtype = FLOAT32
            self._tensors[op.writes[0]] = self._tensors[op.reads[0]].to(values[op.writes[0]].dtype)
            return
        net.dtype = op.notes.dtype or FLOAT32
        converter, operands = (
            self._context.catalog.converters[op.type],
            {name: self._operand(name) for name in op.reads},
        )
        if self._outputs.isdisjoint(op.writes) and all(one.value is not None for one in operands.values()):
            arrays = evaluate(converter, op, lambda name: np.asarray(operands[name].value, self._exact_type(name)))
            results = {name: net.constant(array, values[name].dtype) for name, array in arrays.items()}
        elif self._context.catalog.trait(op, Competes):
            passed = {name: operands[name] + operands[name] * 0 for name in op.notes.passes_on}
            results = apply(net, converter, op, {**operands, **passed}.__getitem__)
        else:
            results = apply(net, converter, op, operands.__getitem__)
            for name in op.notes.passes_on:  # zero times infinity is NaN, and TensorRT keeps this in the same kernel
                results = {key: one + (operands[name] * 0).to(one.dtype) for key, one in results.items()}
        for name, tensor in results.items():
            if tensor.ndim != values[name].ndim:
                raise OpError(f"{op}: its converter gives {tensor!r} here, but {values[name].type} alone.")
            self._tensors[name] = self._pinned(tensor.to(values[name].dtype) if tensor.is_float else tensor, name)

    def _exact_type(self, name: str) -> DType:
        return self._body.weights[name].dtype if name in self._body.weights else self._values[name].dtype

    def _pinned(self, tensor: Tensor, name: str) -> Tensor:
        """Tell TensorRT the sizes that are proven to be fixed, which the next converter has been promised."""
        proven = self._values[name].type.shape
        if all(size < 0 or own >= 0 for size, own in zip(proven, tensor.shape, strict=True)):
            return tensor
        return tensor.reshape([tensor.size(axis) if size < 0 else size for axis, size in enumerate(proven)])

    def _operand(self, name: str) -> Tensor:
        value = self._values[name]
        dtype = self._net.dtype if value.dtype in (FLOAT32, FLOAT64) else value.dtype
        if (constant := value.constant) is not None:
            return self._net.once(("constant", name, dtype), lambda: self._net.constant(constant, dtype))
        tensor = self._tensors[name].to(dtype)
        tensor.min_shape = tuple(map(max, tensor.shape, value.min_shape))
        return tensor

    def _watch(self, name: str, op: Op) -> None:
        """A sum in fp32 of values from fp16 is finite exactly if they all are, and is the cheapest test of that."""
        net, x = self._net, self._tensors[name]
        net.dtype = FLOAT32
        if (axis := self._carriers.row_axis(op)) is not None:
            x = x.slice(axis, 0, net.minimum(x.size(axis), 1) if x.shape[axis] < 0 else min(x.shape[axis], 1))
        total = x.to(FLOAT32)
        if name in self._outputs and x.ndim > 1:  # only an output is sure to have its last axis innermost
            total = net.reduce(total, trt.ReduceOperation.SUM, [-1])
        total = net.reduce(total, trt.ReduceOperation.SUM, range(total.ndim))
        self._overflows.append((overflow_message(op), ~(abs(total) < np.inf)))

    def _status(self) -> Status | None:
        """The largest number wins. So it must be that of an overflow, which can cause other faults, or of the first."""
        net = self._net
        faults = [(Check(message), failed) for message, failed in reversed(net.network.faults)]
        faults += [(Check(message, overflow=True), failed) for message, failed in reversed(self._overflows)]
        if not faults or not self._context.checked:
            return None
        found = [net.reduce(failed.to(np.int32), trt.ReduceOperation.MAX, range(failed.ndim)) for _, failed in faults]
        words = net.stack([net.maximum(one, 0) * number for number, one in enumerate(found, 1)], 0)
        name = f"{self._body.outputs[0][:64]}~status"
        self._mark_output(name, net.reduce(words, trt.ReduceOperation.MAX, [0], keepdims=True), np.dtype(np.int32))
        return Status(name, tuple(check for check, _ in faults))

    def _mark_output(self, name: str, tensor: Tensor, dtype: DType) -> None:
        net = self._net
        net.dtype = FLOAT32
        # A layer of its own, because the tensor may be an input, or another output as well.
        tensor = tensor.to(FLOAT32 if dtype == np.uint8 else dtype)  # uint8 can only come from a cast
        layer = net.raw.add_cast(tensor.raw, to_trt(dtype)) if dtype == np.uint8 else net.raw.add_identity(tensor.raw)
        raw = layer.get_output(0)
        raw.name = name
        net.raw.mark_output(raw)

    def _name_layers(self, op: Op) -> None:
        labels = tuple(map(str, op.notes.origins))
        for index in range(len(self._layers), self._net.raw.num_layers):
            layer = self._net.raw.get_layer(index)
            layer.name = layer.metadata = f"{op.type}#{index}#"  # a fused kernel keeps its layers' metadata
            self._layers[layer.name] = labels


def overflow_message(op: Op) -> str:
    return f"A value left the range of fp16, or was not finite, in or before {op.notes.origins[-1]}."


def _check_binding(name: str) -> None:
    encoded = name.encode(errors="replace")
    if not 0 < len(encoded) <= _NAME_BYTES or "\0" in name or encoded.decode() != name:
        raise TrtxError(
            f"TensorRT cannot name a tensor {name[:80]!r}: a name is 1 to {_NAME_BYTES} bytes of UTF-8, with no NUL."
        )

"""Converts one op alone, in a throwaway network, to learn what its layers give."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from trtx._errors import Unsupported
from trtx._ir.converter import Converter
from trtx._ir.graph import Op
from trtx._ir.reference import OpError
from trtx._ir.types import FLOAT32, FLOAT64, DType, TensorType, is_float
from trtx._ir.value import Value
from trtx._net.apply import apply
from trtx._net.net import Net
from trtx._net.network import Network
from trtx._net.tensor import Tensor
from trtx._net.tensorrt import to_trt
from trtx._passes.layer_elements import MOST_ELEMENTS

_MOST_AXES = 8


class SizedByData(Unsupported):
    """`names` are the inputs whose elements decide the sizes, where they are known."""

    def __init__(self, reason: str = "the values of a tensor decide its sizes", names: Sequence[str] = ()) -> None:
        super().__init__(reason)
        self.names = names


class Trial:
    """Making one converts the op, in `dtype` if that is given.

    Attributes:
        inputs: The tensor that stands for each input that is no constant.
        results: The op's outputs by name.
    """

    def __init__(
        self, converter: Converter, op: Op, values: Mapping[str, Value], precision: str, dtype: DType = FLOAT32
    ) -> None:
        self.net = net = Net(Network(is_trial=True))
        net.precision, net.dtype = precision, dtype
        self.inputs: dict[str, Tensor] = {}
        self._bindings: dict[str, Any] = {}
        operands = {name: self._operand(name, values[name]) for name in dict.fromkeys(op.reads)}
        try:
            self.results = apply(net, converter, op, operands.__getitem__)
        except OpError as error:
            if any(values[name].dtype in (np.int8, np.uint8) for name in op.reads):
                raise Unsupported("TensorRT can do little with 8-bit tensors but cast them") from error
            raise
        unknown = (name for name in self._bindings if values[name].elements is None)
        if names := [name for name in unknown if self._bindings[name].is_shape_tensor]:
            raise SizedByData(names=names)

    def types(self) -> dict[str, TensorType]:
        return {
            name: TensorType(one.dtype, one.shape, None if one.value is None else one.value.astype(one.dtype))
            for name, one in self.results.items()
        }

    def _operand(self, name: str, value: Value) -> Tensor:
        net, shape = self.net, value.type.shape
        if value.ndim > _MOST_AXES:
            raise Unsupported(f"TensorRT has no tensors of more than {_MOST_AXES} axes")
        if value.constant is not None:
            return net.constant(value.constant, net.dtype if value.dtype in (FLOAT32, FLOAT64) else value.dtype)
        # TensorRT fails if a float input reaches a size, but not if a float that was cast from an integer does.
        small = is_float(value.dtype) and value.ndim <= 1 and all(0 <= size <= MOST_ELEMENTS for size in shape)
        declared = to_trt(np.int32 if small and value.dtype != FLOAT64 else value.dtype)
        self._bindings[name] = net.raw.add_input(f"input{len(self._bindings)}", declared, shape)
        tensor = net.tensor(self._bindings[name]).to(net.dtype if value.dtype == FLOAT32 else value.dtype)
        tensor.min_shape = value.min_shape
        return self.inputs.setdefault(name, tensor)

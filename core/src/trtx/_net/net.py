"""The helper that converters add layers through."""

from collections.abc import Callable, Sequence
from functools import reduce
from typing import Any, TypeVar

import numpy as np
import numpy.typing as npt

from trtx._errors import TrtxError
from trtx._ir.types import BFLOAT16, FLOAT32, Array, DType, Shape, is_float
from trtx._limits import check_tensor
from trtx._net.constants import as_weights, narrowed
from trtx._net.network import Network
from trtx._net.tensor import Operand, Size, Tensor, fixed_sizes
from trtx._net.tensorrt import to_trt, trt

T = TypeVar("T")
_INT64 = np.dtype(np.int64)
_MOST_JOINED = 100  # TensorRT adds dynamic sizes up recursively, so thousands in one layer overflow its stack
_FOLDS: dict[str, Callable[[Array, Array], Any]] = {
    "SUM": np.add,
    "SUB": np.subtract,
    "PROD": np.multiply,
    "DIV": np.divide,
    "FLOOR_DIV": np.floor_divide,
    "POW": np.power,
    "MAX": np.maximum,
    "MIN": np.minimum,
    "AND": np.logical_and,
    "OR": np.logical_or,
    "XOR": np.logical_xor,
    "EQUAL": np.equal,
    "GREATER": np.greater,
    "LESS": np.less,
}


class Net:
    """Adds the layers of one op at a time.

    Attributes:
        raw: The TensorRT network. Pass each layer that is added to it through `layer`.
        dtype: The float type that the current op computes in. Its float inputs have it already.
        precision: That of the whole model. It tells tf32 from fp32, and whether NaN can stem from an overflow.
    """

    def __init__(self, network: Network) -> None:
        self.network = network
        self.raw: Any = network.raw
        self.dtype: DType = FLOAT32
        self.precision = "fp32"
        self.label = ""

    def layer(self, layer: Any, **properties: Any) -> Tensor:
        """Set a new layer's properties, and return its first output.

        A property given as `(index, [sizes])` is set if the sizes are fixed, and else becomes that input of the layer.
        """
        if layer is None:
            raise TrtxError("TensorRT refuses one of its layers")
        for name, value in properties.items():
            if isinstance(value, tuple) and len(value) == 2 and isinstance(value[1], list | tuple):
                index, sizes = value
                if (fixed := fixed_sizes(sizes)) is None:
                    layer.set_input(index, self.vector(sizes).raw)
                else:
                    setattr(layer, name, fixed)
            else:
                setattr(layer, name, value)
        return self.tensor(layer.get_output(0))

    def tensor(self, raw: Any) -> Tensor:
        """Wrap an `ITensor`, such as a layer's second output."""
        return Tensor(self, raw)

    def once(self, key: object, make: Callable[[], T]) -> T:
        """What `make` gave the first time that this network saw the key."""
        if key not in self.network.shared:
            self.network.shared[key] = make()
        made: T = self.network.shared[key]
        return made

    def constant(self, value: npt.ArrayLike, dtype: npt.DTypeLike | None = None) -> Tensor:
        """Floats take `net.dtype` by default. An op with a constant that fp16 cannot hold is given fp32."""
        array = np.asarray(value)
        wanted = np.dtype(dtype) if dtype is not None else self.dtype if is_float(array.dtype) else array.dtype
        keep = is_float(wanted) and array.dtype.kind == "f"
        return Tensor(
            self, value=array if keep else array.astype(np.float64 if is_float(wanted) else wanted), dtype=wanted
        )

    def weights(self, value: npt.ArrayLike | None, dtype: npt.DTypeLike | None = None) -> Any:
        """`trt.Weights` for a layer that holds its own, empty for None. For bfloat16, set a constant as an input."""
        wanted = self.dtype if dtype is None else np.dtype(dtype)
        if value is None:
            return trt.Weights(to_trt(wanted))
        if wanted == BFLOAT16:
            raise TrtxError("bfloat16 weights cannot be read back: give the layer net.constant(...) as an input")
        return as_weights(narrowed(self, np.asarray(value), wanted))

    def vector(self, sizes: Sequence[Size]) -> Tensor:
        """Sizes as a 1-d int64 tensor."""
        if (fixed := fixed_sizes(sizes)) is not None:
            return self.constant(fixed, _INT64)
        return self.concat([self._lift(size, _INT64).reshape([1]) for size in sizes], 0)

    def full(self, sizes: Sequence[Size], value: Operand, dtype: npt.DTypeLike | None = None) -> Tensor:
        """A tensor of these sizes, filled with a number or with a tensor of one element."""
        filler = value if isinstance(value, Tensor) else self.constant(value, dtype)
        return (filler if dtype is None else filler.to(dtype)).reshape([1] * len(sizes)).expand(sizes)

    def arange(self, size: Size, dtype: npt.DTypeLike = np.int64) -> Tensor:
        """0, 1, ..., size - 1."""
        if (fixed := fixed_sizes([size])) is not None:
            self._check_constant(np.dtype(dtype), (max(fixed[0], 0),))
            return self.constant(np.arange(fixed[0]), dtype)
        layer = self.raw.add_fill([1], trt.FillOperation.LINSPACE, trt.DataType.INT32)
        for index, operand in enumerate(
            [self.vector([size]), self.constant(0, np.int32), self.constant([1], np.int32)]
        ):
            layer.set_input(index, operand.raw)
        return self.layer(layer).to(dtype)

    def promote(self, *operands: Operand) -> list[Tensor]:
        """The operands as tensors of one type. Numbers and arrays adopt that of the tensors if their kind fits."""
        dtypes = [operand.dtype for operand in operands if isinstance(operand, Tensor)]
        loose = [np.asarray(operand).dtype for operand in operands if not isinstance(operand, Tensor)]
        floats = {dtype for dtype in dtypes if is_float(dtype)}
        if floats:
            dtype = floats.pop() if len(floats) == 1 else FLOAT32
        elif any(map(is_float, loose)):
            dtype = FLOAT32 if any(dtype.kind in "iu" for dtype in dtypes) else self.dtype
        else:
            dtype = np.result_type(*([dtype for dtype in dtypes if dtype.kind != "b"] or dtypes + loose))
        return [self._lift(operand, dtype) for operand in operands]

    def broadcast(self, *tensors: Tensor) -> list[Tensor]:
        """The tensors with leading sizes of 1 added, so that all have one rank."""
        rank = max(tensor.ndim for tensor in tensors)
        return [tensor.unsqueeze(*range(rank - tensor.ndim)) for tensor in tensors]

    def of_one_shape(self, x: Tensor, y: Tensor) -> tuple[Tensor, Tensor]:
        """For long formulas, since TensorRT's time to build doubles with each layer that broadcasts dynamic sizes."""
        sizes = (x + y).sizes
        return x.expand(sizes), y.expand(sizes)

    def elementwise(self, operation: Any, a: Operand, b: Operand) -> Tensor:
        x, y = self.promote(a, b)
        if _decided_by_a_constant(operation.name, x, y):  # TensorRT-RTX 1.6 fails to build `x & False` and `x | True`
            return x.to(np.int32) + y.to(np.int32) > int(operation.name == "AND")
        if x.value is None or y.value is None or (operation.name == "DIV" and not x.is_float):
            x, y = self.broadcast(x, y)
            return self.layer(self.raw.add_elementwise(x.raw, y.raw, operation))
        self._check_constant(x.dtype, x.shape, y.shape)
        exact = np.float64 if x.is_float else x.dtype
        with np.errstate(all="ignore"):
            value = np.asarray(_FOLDS[operation.name](x.value.astype(exact), y.value.astype(exact)))
        return self.constant(value, value.dtype if value.dtype.kind == "b" else x.dtype)

    def equal(self, a: Operand, b: Operand) -> Tensor:
        return self.elementwise(trt.ElementWiseOperation.EQUAL, a, b)

    def minimum(self, a: Operand, b: Operand) -> Tensor:
        return self.keep_nan(self.elementwise(trt.ElementWiseOperation.MIN, a, b), a, b)

    def maximum(self, a: Operand, b: Operand) -> Tensor:
        return self.keep_nan(self.elementwise(trt.ElementWiseOperation.MAX, a, b), a, b)

    def keep_nan(self, result: Tensor, *sources: Operand) -> Tensor:
        """The result, with NaN wherever a source has it. TensorRT's maxima, minima and clips may drop NaN."""
        for source in self.promote(result, *sources)[1:] if result.is_float else ():
            if source.value is None:
                # This is zero for any number. Unlike a selection, it fuses into a convolution.
                result -= self.activation(-abs(source), trt.ActivationType.RELU)
            elif np.isnan(source.value).any():
                result -= np.where(np.isnan(source.value), np.nan, 0)
        return result

    def where(self, condition: Tensor | bool, a: Operand, b: Operand) -> Tensor:
        mask, (x, y) = self._lift(condition, np.dtype(bool)), self.promote(a, b)
        if mask.value is not None and x.value is not None and y.value is not None:
            self._check_constant(x.dtype, mask.shape, x.shape, y.shape)
            return self.constant(np.where(mask.value, x.value, y.value), x.dtype)
        return self.layer(self.raw.add_select(*(tensor.raw for tensor in self.broadcast(mask, x, y))))

    def unary(self, x: Tensor, operation: Any) -> Tensor:
        return self.layer(self.raw.add_unary(x.raw, operation))

    def activation(self, x: Tensor, kind: Any, **properties: float) -> Tensor:
        """`properties` are the layer's `alpha` and `beta`."""
        return self.layer(self.raw.add_activation(x.raw, kind), **properties)

    def reduce(self, x: Tensor, operation: Any, axes: Sequence[int], *, keepdims: bool = False) -> Tensor:
        if not x.ndim or not axes:
            return x
        mask = reduce(int.__or__, (1 << x.axis(axis) for axis in axes))
        return self.layer(self.raw.add_reduce(x.raw, operation, mask, keepdims))

    def softmax(self, x: Tensor, axis: int) -> Tensor:
        axis = x.axis(axis)
        if x.ndim < 2:  # the layer needs two axes
            return self.softmax(x.reshape([1, -1]), 1).reshape(x.sizes)
        return self.layer(self.raw.add_softmax(x.raw), axes=1 << axis)

    def matmul(self, a: Operand, b: Operand, *, transpose_a: bool = False, transpose_b: bool = False) -> Tensor:
        """As NumPy's, for tensors of rank 2 or more."""
        x, y = self.broadcast(*self.promote(a, b))
        how = {False: trt.MatrixOperation.NONE, True: trt.MatrixOperation.TRANSPOSE}
        return self.layer(self.raw.add_matrix_multiply(x.raw, how[transpose_a], y.raw, how[transpose_b]))

    def concat(self, tensors: Sequence[Operand], axis: int) -> Tensor:
        parts = self.promote(*tensors)
        if len(parts) == 1:
            return parts[0]
        if len(parts) > _MOST_JOINED:
            groups = [parts[start : start + _MOST_JOINED] for start in range(0, len(parts), _MOST_JOINED)]
            return self.concat([self.concat(group, axis) for group in groups], axis)
        return self.layer(self.raw.add_concatenation([part.raw for part in parts]), axis=parts[0].axis(axis))

    def stack(self, tensors: Sequence[Operand], axis: int) -> Tensor:
        return self.concat([part.unsqueeze(axis) for part in self.promote(*tensors)], axis)

    def gather(self, x: Tensor, index: Operand, axis: int) -> Tensor:
        """As `np.take`, for indices from 0."""
        indices = index if isinstance(index, Tensor) else self.constant(index, np.int32)
        return self.layer(self.raw.add_gather(x.raw, indices.raw, x.axis(axis)))

    def require(self, condition: Tensor | bool, message: str) -> None:
        """Check a condition on sizes: now if they are fixed, else whenever the input shapes change."""
        check = self._lift(condition, np.dtype(bool))
        if check.value is None:
            self.network.requirements.append(f"{self.label}: {message}")
            self.raw.add_assertion(check.raw, self.network.requirements[-1])
        elif not check.value.all():
            raise TrtxError(message)

    def check(self, condition: Tensor | bool, message: str) -> None:
        """Check a condition on values, in every element: now if they are constant, else on the device at each call.

        The layers still run where it fails, so they must be safe with any values.
        """
        holds = self._lift(condition, np.dtype(bool))
        if holds.value is None:
            self.network.faults.append((f"{self.label}: {message}", ~holds))
        elif not holds.value.all():
            raise TrtxError(message)

    def _lift(self, operand: Operand, dtype: DType) -> Tensor:
        return operand.to(dtype) if isinstance(operand, Tensor) else self.constant(operand, dtype)

    def _check_constant(self, dtype: DType, *shapes: Shape) -> None:
        check_tensor(np.broadcast_shapes(*shapes), dtype.itemsize, f"A constant of {self.label}")


def _decided_by_a_constant(operation: str, x: Tensor, y: Tensor) -> bool:
    values = [tensor.value for tensor in (x, y) if tensor.value is not None]
    return operation in ("AND", "OR") and len(values) == 1 and bool(np.any(values[0] == (operation == "OR")))

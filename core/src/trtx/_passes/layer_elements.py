"""The elements of the small tensors that layers compute from sizes, in symbols."""

from collections.abc import Callable, Sequence
from functools import partial, reduce
from itertools import accumulate
from typing import Any

import numpy as np

from trtx._ir import sizes
from trtx._ir.sizes import Number, Symbolic
from trtx._ir.types import Array
from trtx._passes.layer_shapes import Known, Unproven, axes_of, integers, is_set

MOST_ELEMENTS = 64
"""Of a tensor that TensorRT computes sizes from."""

_BINARY: dict[str, Callable[[Number, Number], Number]] = {
    "SUM": sizes.add,
    "SUB": sizes.subtract,
    "PROD": sizes.multiply,
    "DIV": sizes.divide,
    "FLOOR_DIV": sizes.floor_divide,
    "MIN": sizes.minimum,
    "MAX": sizes.maximum,
    "AND": sizes.minimum,
    "OR": sizes.maximum,
    "XOR": lambda a, b: sizes.subtract(1, sizes.equal(a, b)),
    "EQUAL": sizes.equal,
    "LESS": sizes.less,
    "GREATER": lambda a, b: sizes.less(b, a),
    "POW": sizes.power,
}
_UNARY: dict[str, Callable[[Number], Number]] = {
    "ABS": lambda a: sizes.maximum(sizes.maximum(a, _negated(a)), _like(a, 0)),
    "NEG": lambda a: _negated(a),
    "NOT": lambda a: sizes.subtract(1, a),
    "RECIP": lambda a: sizes.divide(np.float32(1), a),
    "ROUND": sizes.rising(np.rint),
    **{name.upper(): sizes.rising(getattr(np, name)) for name in ("floor", "ceil", "sign", "sqrt", "exp", "log")},
}


def numbers(values: Array) -> Array:
    """Plain elements as those of a `Known`."""
    kind = int if values.dtype.kind in "biu" else np.float32
    return _array([kind(value) for value in values.flat], values.shape)


def elements_of(kind: str, layer: Any, inputs: Sequence[Known | None], shape: tuple[int, ...]) -> Array:
    """Raises `Unproven` unless the layer is arithmetic on sizes."""
    if kind == "CONSTANT":
        if not isinstance(layer.weights, np.ndarray):  # how the bindings give no weights, and those of rare types
            raise Unproven
        return numbers(layer.weights.reshape(shape))
    if kind == "SHAPE" and inputs[0]:
        return _array(inputs[0].shape, shape)
    if kind not in _LAYERS or any(known and known.elements is None for known in inputs):
        raise Unproven
    try:
        return np.asarray(_LAYERS[kind](layer, shape, *inputs), object).reshape(shape)
    except (IndexError, KeyError, ValueError, TypeError) as error:  # an index that is symbolic, or out of range
        raise Unproven from error


def _array(items: Sequence[Any], shape: Sequence[int]) -> Array:
    array = np.empty(len(items), object)
    array[:] = items
    return array.reshape(shape)


def _each(function: Callable[..., Number], *inputs: Any) -> Array:
    operands = np.broadcast(*(known.elements for known in inputs))
    return _array([function(*items) for items in operands], operands.shape)


def _like(number: Number, value: int) -> Number:
    return np.float32(value) if sizes.is_float(number) else value


def _negated(number: Number) -> Any:
    return sizes.multiply(number, _like(number, -1))


def _unchanged(layer: Any, shape: Sequence[int], x: Known, *_: Known) -> Any:
    return x.elements


def _joined(layer: Any, shape: Sequence[int], *parts: Any) -> Any:
    return np.concatenate([part.elements for part in parts], layer.axis)


def _elementwise(layer: Any, shape: Sequence[int], a: Known, b: Known) -> Array:
    return _each(_BINARY[layer.op.name], a, b)


def _unary(layer: Any, shape: Sequence[int], x: Known) -> Array:
    return _each(_UNARY[layer.op.name], x)


def _activation(layer: Any, shape: Sequence[int], x: Known) -> Array:
    low, high = map(np.float32, {"RELU": (0, np.inf), "CLIP": (layer.alpha, layer.beta)}[layer.type.name])
    return _each(lambda a: sizes.minimum(sizes.maximum(a, low), high), x)


def _select(layer: Any, shape: Sequence[int], condition: Known, a: Known, b: Known) -> Array:
    if layer.get_output(0).dtype.name == "FLOAT":  # TensorRT-RTX cannot build one that leads to a size
        raise Unproven
    return _each(sizes.where, condition, a, b)


def _cast(layer: Any, shape: Sequence[int], x: Known) -> Array:
    casts: dict[str, Callable[[Number], Number]] = {
        "FLOAT": sizes.to_float,
        "INT32": sizes.to_integer,
        "INT64": sizes.to_integer,
        "BOOL": lambda a: sizes.subtract(1, sizes.equal(a, _like(a, 0))),
    }
    return _each(casts[layer.get_output(0).dtype.name], x)


def _shuffle(layer: Any, shape: Sequence[int], x: Any, *_: Known) -> Any:
    second = [layer.second_transpose[axis] for axis in range(len(shape))]
    moved = x.elements.transpose([layer.first_transpose[axis] for axis in range(x.elements.ndim)])
    return moved.reshape([shape[axis] for axis in np.argsort(second)]).transpose(second)


def _gather(layer: Any, shape: Sequence[int], x: Any, indices: Any) -> Any:
    if layer.mode.name != "DEFAULT" or layer.num_elementwise_dims:
        raise Unproven
    return _taken(x.elements, list(indices.elements.flat), layer.axis)


def _taken(elements: Array, indices: Sequence[Number], axis: int) -> Array:
    def pick(index: Any, *options: Number) -> Any:
        if not isinstance(index, Symbolic):
            return options[index]
        chosen = options[0]
        for place, option in enumerate(options):
            chosen = sizes.where(sizes.equal(index, place), option, chosen)
        return chosen

    rows = [Known((), np.asarray(elements.take(place, axis), object)) for place in range(elements.shape[axis])]
    return np.stack([_each(partial(pick, index), *rows) for index in indices], axis)


def _slice(layer: Any, shape: Sequence[int], x: Any, *given: Known | None) -> Any:
    start, _, stride, _, axes = (*given, *[None] * 5)[:5]
    if axes is not None or is_set(layer.axes) or layer.mode.name != "STRICT_BOUNDS":
        raise Unproven
    elements = x.elements
    for axis, (first, step) in enumerate(
        zip(integers(layer, "start", start), integers(layer, "stride", stride), strict=True)
    ):
        elements = _taken(elements, [first + step * index for index in range(shape[axis])], axis)
    return elements


def _reduce(layer: Any, shape: Sequence[int], x: Any) -> Any:
    axes = axes_of(layer.axes)
    rows = np.moveaxis(x.elements, axes, range(len(axes))).reshape(-1, *shape)
    return _each(lambda *items: reduce(_BINARY[layer.op.name], items), *(Known((), row) for row in rows))


def _running_sum(layer: Any, shape: Sequence[int], x: Any, axis: Any) -> Any:
    rows = np.moveaxis(x.elements, axis.elements.item(), -1)
    if layer.op.name != "SUM" or sizes.is_float(rows.flat[0]):  # a sum of floats depends on its order
        raise Unproven
    order = slice(None, None, -1 if layer.reverse else 1)
    sums = [list(accumulate(row[order], sizes.add, initial=0)) for row in rows.reshape(-1, rows.shape[-1])]
    kept = [one for row in sums for one in (row[:-1] if layer.exclusive else row[1:])[order]]
    return np.moveaxis(_array(kept, rows.shape), -1, axis.elements.item())


def _fill(layer: Any, shape: Sequence[int], size: Known | None = None, start: Any = None, step: Any = None) -> Any:
    if layer.operation.name != "LINSPACE" or len(shape) != 1 or not (start and step):
        raise Unproven
    first, stride = start.elements.item(), step.elements.item()
    return _array([sizes.add(first, sizes.multiply(stride, _like(stride, index))) for index in range(shape[0])], shape)


_LAYERS: dict[str, Callable[..., Any]] = {
    **dict.fromkeys(("IDENTITY", "SQUEEZE", "UNSQUEEZE"), _unchanged),
    "ACTIVATION": _activation,
    "CAST": _cast,
    "CONCATENATION": _joined,
    "CUMULATIVE": _running_sum,
    "ELEMENTWISE": _elementwise,
    "FILL": _fill,
    "GATHER": _gather,
    "REDUCE": _reduce,
    "SELECT": _select,
    "SHUFFLE": _shuffle,
    "SLICE": _slice,
    "UNARY": _unary,
}

"""Evaluates a form by its documented meaning, to hold an op's `Computes` to its reference."""

import ast
import math
import operator
import re
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np

from trtx import Array
from trtx.ext import Computes, Filter, compare, forms, is_float
from trtx_scan._example import Arrays, Example

_OPERATORS: dict[type, Callable[..., Any]] = {
    ast.Add: operator.add, ast.Sub: operator.sub, ast.Mult: operator.mul, ast.Div: operator.truediv,
    ast.USub: operator.neg, ast.Lt: operator.lt, ast.LtE: operator.le, ast.Gt: operator.gt, ast.GtE: operator.ge,
    ast.Eq: operator.eq, ast.NotEq: operator.ne,
}  # fmt: skip
_FUNCTIONS: dict[str, Callable[..., Any]] = {
    "fmaxf": np.fmax, "fminf": np.fmin, "fabsf": np.abs, "sqrtf": np.sqrt, "rsqrtf": lambda x: 1 / np.sqrt(x),
    "erff": np.vectorize(math.erf, otypes=[float]), "tanhf": np.tanh, "powf": np.power, "__expf": np.exp,
    "__logf": np.log, "__fdividef": np.divide, "__saturatef": lambda x: np.clip(x, 0, 1),
}  # fmt: skip


def form_faults(example: Example, computes: Computes, usual: Arrays) -> Iterator[str]:
    if (form := example.ask(computes.read)) is None:
        return
    rights = [usual[name] for name in example.op.writes[: None if isinstance(form, forms.Parts) else 1]]
    may_reshape = isinstance(form, forms.Reduce | forms.Reshape | forms.Transpose | forms.Parts)
    for found, right in zip(_results(form, example, rights[0].shape), rights, strict=True):
        shaped = np.reshape(found, right.shape) if may_reshape else np.asarray(found)
        if problem := compare(shaped.astype(right.dtype), right, "fp32" if right.itemsize > 2 else "fp16").problem:
            yield f"its {type(form).__name__} is not the reference's result: {problem}"


def _results(form: forms.Form, example: Example, shape: Sequence[int]) -> list[Any]:
    """`shape` is that of the first result, which no form says."""
    values = {name: x.astype(np.float64) if is_float(x.dtype) else x for name, x in example.values.items()}
    slots = {slot: [values[name] for name in names] for slot, names in example.op.inputs.items()}
    match form:
        case forms.Formula(text, given):
            operands = [np.asarray(slots[one].pop(0) if isinstance(one, str) else one, np.float64) for one in given]
            return [np.broadcast_to(_formula(text, operands), shape)]
        case forms.Convolution(window):
            if not (filter := example.filter()):
                raise ValueError("a Convolution needs a Filter")
            return [_convolved(slots[filter.source][0], filter, window)]
        case forms.Product(left, right, transposed, scale):
            a, b = (
                slots[slot][0].swapaxes(-1, -1 - flag) for slot, flag in zip((left, right), transposed, strict=True)
            )
            return [a @ b * scale]
        case forms.Join(sources, axis):
            return [np.concatenate(slots[sources], axis)]
        case forms.Parts(source, axis, ranges):
            return [slots[source][0].take(one, axis) for one in ranges]
    return [_of_one(form, slots[form.source][0], shape)]


def _of_one(form: forms.Form, x: Array, shape: Sequence[int]) -> Any:
    match form:
        case forms.Pool(axis=axis):
            return np.moveaxis(_pooled(np.moveaxis(x, axis, 1), form), 1, axis)
        case forms.Pad(_, widths, value):
            grown = np.pad(x, np.maximum(widths, 0), constant_values=value)
            return grown[tuple(slice(max(-before, 0), after if after < 0 else None) for before, after in widths)]
        case forms.Resize():
            return _resized(x, form, shape)
        case forms.Reduce(_, kind, axes):
            return getattr(x, kind)(axes[0] if len(axes) == 1 else axes)
        case forms.Normalize(_, axis, epsilon, scale, shift):
            rows = np.moveaxis(x, axis, -1)
            rows = (rows - rows.mean(-1, keepdims=True)) / np.sqrt(rows.var(-1, keepdims=True) + epsilon)
            return np.moveaxis(rows * scale + shift, -1, axis)
        case forms.Softmax(_, axis):
            powers = np.exp(x - x.max(axis, keepdims=True))
            return powers / powers.sum(axis, keepdims=True)
        case forms.Transpose(_, order, split):
            return x.reshape(x.shape if split is None else _split(x.shape, split)).transpose(order)
    return x


def _formula(text: str, operands: Sequence[Array]) -> Any:
    """Python's parser reads C's expressions, once `a ? b : c` is spelled `a if b else c`."""
    named = {f"operand{index}": operand for index, operand in enumerate(operands)}

    def value(node: ast.expr) -> Any:
        match node:
            case ast.Constant(float() | int() as number):
                return np.float64(number)
            case ast.Name(name) if name in named:
                return named[name]
            case ast.UnaryOp(op, one) if type(op) in _OPERATORS:
                return _OPERATORS[type(op)](value(one))
            case ast.BinOp(left, op, right) | ast.Compare(left, [op], [right]) if type(op) in _OPERATORS:
                return _OPERATORS[type(op)](value(left), value(right))
            case ast.IfExp(body=condition, test=then, orelse=otherwise):
                return np.where(value(condition), value(then), value(otherwise))
            case ast.Call(ast.Name(name), arguments) if name in _FUNCTIONS:
                return _FUNCTIONS[name](*map(value, arguments))
        raise ValueError(f"a Formula cannot hold {ast.unparse(node)}")

    try:
        spelled = re.sub(r"(?<=[\d.])f\b", "", text.format(*named)).replace("?", " if ").replace(":", " else ")
        return value(ast.parse(f"({spelled})", mode="eval").body)
    except (SyntaxError, LookupError) as error:
        raise ValueError(f"{text!r} is no expression of its {len(operands)} operands") from error


def _axes(window: forms.Window) -> list[tuple[int, int, int, int]]:
    """The reach, the stride and the two paddings of each axis."""
    reaches = [(size - 1) * gap + 1 for size, gap in zip(window.sizes, window.dilations, strict=True)]
    return list(zip(reaches, window.strides, window.before, window.after, strict=True))


def _taps(window: forms.Window, counts: Sequence[int]) -> Iterator[tuple[Any, ...]]:
    """For each tap, the index of the padded image's elements that it meets in so many windows."""
    for tap in np.ndindex(*window.sizes):
        steps = zip(tap, window.dilations, window.strides, counts, strict=True)
        yield ..., *(slice(at * gap, at * gap + count * stride, stride) for at, gap, stride, count in steps)


def _windows(x: Array, window: forms.Window, padding: float) -> Array:
    """With an axis for the taps after the channels."""
    axes = _axes(window)
    pads = [
        (before, max(after, reach - before - n)) for n, (reach, _, before, after) in zip(x.shape[2:], axes, strict=True)
    ]
    x = np.pad(x, [(0, 0), (0, 0), *pads], constant_values=padding)
    counts = [(size - reach) // stride + 1 for size, (reach, stride, _, _) in zip(x.shape[2:], axes, strict=True)]
    return np.stack([x[index] for index in _taps(window, counts)], 2)


def _pooled(x: Array, pool: forms.Pool) -> Any:
    inside = _windows(np.ones_like(x), pool.window, 0).sum(2)
    if not inside.all():
        raise ValueError("a window holds only padding")
    if pool.kind == "max":
        return _windows(x, pool.window, -np.inf).max(2)
    return _windows(x, pool.window, 0).sum(2) / (math.prod(pool.window.sizes) if pool.counts_padding else inside)


def _convolved(x: Array, filter: Filter, window: forms.Window) -> Array:
    x = np.moveaxis(x, filter.axis, 1)
    if filter.transposed:
        axes = list(zip(x.shape[2:], _axes(window), strict=True))
        ends = [(size - 1) * stride + reach - after for size, (reach, stride, _, after) in axes]
        y = np.zeros(
            (
                len(x),
                *filter.weights.shape[:2],
                *(end + max(after, 0) for end, after in zip(ends, window.after, strict=True)),
            )
        )
        grouped = x.reshape(len(x), filter.groups, -1, *x.shape[2:])
        for tap, index in enumerate(_taps(window, x.shape[2:])):
            y[index] += np.einsum("goi,ngi...->ngo...", filter.weights[..., tap], grouped)
        y = y[(slice(None),) * 3 + tuple(map(slice, window.before, ends))]
    else:
        taps = _windows(x, window, 0)
        y = np.einsum("goit,ngit...->ngo...", filter.weights, taps.reshape(len(x), filter.groups, -1, *taps.shape[2:]))
    y = np.moveaxis(y.reshape(len(x), filter.outputs, *y.shape[3:]), 1, -1)
    return np.moveaxis(y if filter.bias is None else y + filter.bias, -1, filter.axis)


def _resized(x: Array, resize: forms.Resize, shape: Sequence[int]) -> Array:
    axes = [axis for axis in range(1, x.ndim) if axis != resize.axis]
    for axis, scale in zip(axes, resize.scales or [0.0] * len(axes), strict=True):
        old = x.shape[axis]
        new = int(old * scale) if scale else shape[axis]
        ratio = (old - 1) / max(new - 1, 1) if resize.corners else 1 / scale if scale else old / new
        step, half = np.float32(ratio if new > 1 else 0), np.float32(0.5 if resize.mode == "centred" else 0)
        at = np.clip((np.arange(new, dtype=np.float32) + half) * step - half, 0, old - 1)
        low, high = (x.take(at.astype(int) + next_, axis, mode="clip") for next_ in (0, 1))
        x = low if resize.mode == "nearest" else low + (high - low) * (at % 1).reshape(-1, *[1] * (x.ndim - 1 - axis))
    return x


def _split(sizes: Sequence[int], shape: Sequence[int | None]) -> list[int]:
    """The `shape` of a `Transpose` in numbers. A run of plain numbers splits one axis."""
    numbers: list[int] = []
    axis = -1
    for index, given in enumerate(shape):
        starts_axis = given in (None, -1) or not index or shape[index - 1] is None
        axis += starts_axis
        numbers.append(sizes[axis] if given is None else sizes[axis] // (shape[index + 1] or 1) if given < 0 else given)
    return numbers

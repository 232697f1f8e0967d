"""Turns the ops of a region into nodes."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np

from trtx import Graph, Op
from trtx.ext import Value, forms, sources_of
from trtx_fused import images
from trtx_fused.attention import Scores, attended, masked, scored
from trtx_fused.images import Blocks
from trtx_fused.meaning import Meaning, Scale, Weighing, is_sum, is_wide
from trtx_fused.nodes import GROUP, POINT, Across, Apply, Extent, Input, Output, Total, padded, rounded
from trtx_fused.pointwise import applied, concatenated
from trtx_fused.sizes import Sizes, Unfit
from trtx_fused.views import View, axis_of, kinds, reordered

Lifted = View | Scores | Blocks
INPUT_TYPES = {"float32": "float", "float16": "half", "uint8": "unsigned char"}
OUTPUT_TYPES = {"float32": "float", "float16": "half", "int32": "int", "int64": "long long"}
_MOST_WIDE_OPS = 8  # a much longer chain would be stored on the way, in fp16


class ReadFromMemory(Exception):
    """An op needs a tensor as it lies in memory, so the op that gives it cannot be in the region."""

    def __init__(self, name: str) -> None:
        self.name = name


class Lifter:
    """Takes ops in order. A tensor that none of them has written is an input."""

    def __init__(self, graph: Graph, channel_axes: Mapping[str, int]) -> None:
        self.sizes = Sizes(graph)
        self.lifted: dict[str, Lifted] = {}
        self._graph = graph
        self._values, self._channel_axes = graph.values, channel_axes
        self._written: set[str] = set()
        self._wide: dict[str, int] = {}
        """The tensors in fp32 that never leave the registers, and the number of ops that each has passed."""
        self._unscaled: dict[str, tuple[View, float]] = {}

    def lift(self, op: Op, meaning: Meaning) -> None:
        """Raises `Unfit`, and then gives none of the op's results."""
        names = sources_of(op, meaning)
        if isinstance(meaning, forms.Parts):
            if is_wide(op):
                raise Unfit("it computes in fp32")
            view = self._view(op, names[0])
            parts = zip(op.writes, (self._part(op, view, meaning.axis, one) for one in meaning.ranges), strict=True)
            self.lifted |= {name: part.reshaped(self._values[name].shape) for name, part in parts}
            self._written.update(op.writes)
            return
        result = self._values[op.writes[0]]
        if result.dtype.name not in (OUTPUT_TYPES if _is_argmax(meaning) else ("float32", "float16")):
            raise Unfit(f"it gives {result.dtype}")
        self.lifted[op.writes[0]] = lifted = self._result(op, meaning, names, result)
        if is_wide(op) and isinstance(lifted, View) and result.dtype == np.float32:
            self._wide[op.writes[0]] = 1 + max(self._wide.get(name, 0) for name in names)
        self._written.update(op.writes)

    def output(self, name: str, op: Op) -> Output:
        view = self.lifted.get(name)
        if not isinstance(view, View) or name in self._wide:
            raise Unfit("its result is needed outside, and the kernels never store it")
        view = view.narrowed(op)
        if isinstance(node := view.node, Total):  # only a later kernel has the whole sums
            view = replace(view, node=Apply(op, node.extent, node.lanes, (node,), "{0}", [node]))
        steps = [int(np.diff(view.lanes, axis=axis).flat[0]) for axis in range(view.lanes.ndim)]
        order = np.argsort(np.negative(steps)).tolist()
        if not replace(view, lanes=view.lanes.transpose(order)).is_plain:
            view, order = view.picked(op), list(range(view.lanes.ndim))
        numbers = iter(np.argsort(order).tolist())
        axes = tuple(tuple(next(numbers) if kind == "c" else kind for kind in kinds(axis)) for axis in view.axes)
        return Output(name, self._values[name].dtype, view.node, axes, view.lanes.transpose(order).shape)

    def _part(self, op: Op, view: View, axis: int, part: range) -> View:
        if kinds(view.axes[axis]) not in ("h", "w") or part.step != 1 or not part:
            return view.sliced(axis, part)
        shape, widths = view.shape, [(0, 0)] * len(view.axes)
        shape[axis], widths[axis] = len(part), (-part.start, part.stop - shape[axis])
        return images.framed(op, self.sizes, view, forms.Pad("", tuple(widths)), shape)

    def _result(self, op: Op, meaning: Meaning, names: list[str], result: Value) -> Lifted:
        if is_sum(meaning) and isinstance(self.lifted.get(names[-1]), Scores):
            names = names[::-1]
        first = self.lifted.get(names[0]) if names else None
        if isinstance(first, Scores):
            return self._after_scores(op, meaning, first, names, result)
        if (
            isinstance(first, Blocks)
            and isinstance(meaning, forms.Reshape)
            and result.shape == self._values[names[0]].shape
        ):
            return first
        if is_wide(op):
            self._admit_wide(op, meaning, names)
        elif names and names[0] in self._wide and isinstance(first, View):  # a cast, from where on it may be stored
            return applied(op, self.sizes, "{0}", [first], result, total=True)
        if isinstance(meaning, Weighing):
            if meaning.window is None:
                return images.multiplied(op, self._view(op, names[0]), meaning.filter).reshaped(result.shape)
            given = first if isinstance(first, Blocks) else self._view(op, names[0])
            return images.convolved(op, self.sizes, given, meaning.filter, meaning.window, result)
        if isinstance(meaning, forms.Formula):
            return self._formula(op, meaning, names, result)
        if isinstance(meaning, forms.Product):
            (left, a), (right, b) = (self._unscaled.get(name) or (self._view(op, name), 1.0) for name in names)
            return scored(left, right, replace(meaning, scale=meaning.scale * a * b))
        if isinstance(meaning, forms.Join):
            return concatenated(op, self.sizes, [self._view(op, name) for name in names], meaning.axis)
        if not names:
            raise Unfit("its weights are not constant")
        return self._of_one(op, meaning, self._view(op, names[0]), result)

    def _admit_wide(self, op: Op, meaning: Meaning, names: list[str]) -> None:
        """What is done to an input on its way in stays in registers, which hold fp32."""
        tensors = [name for name in names if self._values[name].constant is None]
        is_light = isinstance(meaning, forms.Formula | Scale | forms.Reshape | forms.Transpose)
        passed = [self._wide.get(name, _MOST_WIDE_OPS) if name in self._written else 0 for name in tensors]
        if not is_light or len(passed) != 1 or passed[0] >= _MOST_WIDE_OPS:
            raise Unfit("it computes in fp32")

    def _of_one(self, op: Op, meaning: Meaning, view: View, result: Value) -> Lifted:
        match meaning:
            case Scale(factor=factor):
                self._unscaled[op.writes[0]] = view, factor
                return applied(op, self.sizes, "{0} * {1}", (view, np.array(factor)), result, total=True)
            case forms.Pool():
                return images.pooled(op, self.sizes, view, meaning, result)
            case forms.Resize():
                return images.resized(op, self.sizes, view, meaning, result)
            case forms.Pad():
                if 0 in result.min_shape:
                    raise Unfit("it may leave nothing")
                return images.framed(op, self.sizes, view, meaning, result.shape)
            case forms.Reduce():
                return _reduced(op, view, meaning).reshaped(result.shape)
            case forms.Softmax(axis=axis):
                return _across(op, view, axis % result.ndim, "softmax")
            case forms.Normalize(axis=axis):
                shape = [-1] + [1] * (result.ndim - 1 - axis)
                normal = _across(op, view, axis, "normalize", meaning.epsilon)
                operands = normal, meaning.scale.reshape(shape), meaning.shift.reshape(shape)
                return applied(op, self.sizes, "{0} * {1} + {2}", operands, result, total=True)
            case forms.Transpose():
                return _transposed(view, meaning, result)
            case _:
                return view if view.shape == list(result.shape) else view.reshaped(result.shape)

    def _after_scores(self, op: Op, meaning: Meaning, scores: Scores, names: list[str], result: Value) -> Lifted:
        if isinstance(meaning, forms.Product):
            return attended(op, self.sizes, scores, self._view(op, names[1]), meaning)
        if isinstance(meaning, forms.Reshape) and result.shape == self._values[names[0]].shape:
            return scores
        if isinstance(meaning, forms.Formula) and is_sum(meaning) and result.ndim == len(scores.queries.axes):
            added = next((np.asarray(one) for one in meaning.operands if not isinstance(one, str)), names[-1])
            if isinstance(added, str) and added in self._written:
                raise ReadFromMemory(added)
            return masked(op, self.sizes, scores, self._graph, added)
        if isinstance(meaning, Scale) and (meaning.factor == 1 or not (scores.shares or scores.mask)):
            return replace(scores, scale=scores.scale * meaning.factor)
        if isinstance(meaning, forms.Softmax) and meaning.axis % result.ndim == result.ndim - 1 and not scores.shares:
            return replace(scores, shares=True)
        raise Unfit("it works on the scores of attention")

    def _formula(self, op: Op, form: forms.Formula, names: list[str], result: Value) -> View:
        axis = next((self._channel_axis(self.lifted[name]) for name in names if name in self.lifted), None)
        tensors, operands = iter(names), list[Any]()
        for one in form.operands:
            value = self._values[name := next(tensors)].constant if isinstance(one, str) else np.asarray(one)
            operands.append(self._view(op, name, axis) if value is None else value)
        return applied(op, self.sizes, form.text, operands, result, total=form.total)

    def _channel_axis(self, view: Lifted) -> int | None:
        """Counted from the end, as broadcasting does."""
        held = [at for at, axis in enumerate(view.axes) if "c" in kinds(axis)] if isinstance(view, View) else []
        return held[0] - len(view.axes) if isinstance(view, View) and len(held) == 1 else None

    def _view(self, op: Op, name: str, axis: int | None = None) -> View:
        if name not in self.lifted:
            self.lifted[name] = self._input(op, name, self._channel_axes.get(name) if axis is None else axis)
        if not isinstance(view := self.lifted[name], View) or self._values[name].dtype.kind == "i":
            raise Unfit("it reads what the kernels never store")
        return view

    def _input(self, op: Op, name: str, axis: int | None) -> View:
        value = self._values[name]
        if value.dtype.name not in INPUT_TYPES or value.elements is not None or value.by_data or 0 in value.min_shape:
            raise Unfit("its input is of another type, is constant, or may be empty")
        if axis is None or not 2 <= value.ndim <= 4 or (axis := axis % value.ndim) not in (1, value.ndim - 1):
            raise Unfit("its input is no batch of images or sequences")
        if not isinstance(channels := value.shape[axis], int):
            raise Unfit("the number of its input's channels varies")
        order = ["n", *"hw"[4 - value.ndim :]]
        order.insert(axis, "c")
        extent = Extent(*(self.sizes.of_input(name, order.index(kind)) if kind in order else 1 for kind in "nhw"))
        node = Input(op, extent, rounded(channels), (), name, value.dtype, channels, axis < value.ndim - 1)
        axes = tuple(axis_of(kind, size) for kind, size in zip(order, value.shape, strict=True))
        return View(node, axes, np.arange(channels).reshape([channels] * (channels > 1)))


def _is_argmax(meaning: Meaning) -> bool:
    return isinstance(meaning, forms.Reduce) and meaning.kind == "argmax"


def _across(op: Op, view: View, axis: int, kind: Any, epsilon: float = 0.0) -> View:
    runs, count = (rows := view.rows_along(axis)).shape
    keeps = kind in ("normalize", "softmax")
    if runs == 1:
        source = view.plain(op).node
    elif keeps:
        source = reordered(op, view.node, np.concatenate([padded(row) for row in rows]))
    else:
        raise Unfit("it reduces a part of the channels")
    node = Across(op, source.extent, source.lanes if keeps else GROUP, (source,), POINT, kind, count, epsilon, runs)
    return view.with_rows(axis, node, np.arange(runs)[:, None] * rounded(count) + np.arange(count if keeps else 1))


def _reduced(op: Op, view: View, form: forms.Reduce) -> View:
    held = "".join(kinds(view.axes[axis]) for axis in form.axes)
    if len(form.axes) == 1 and set(held) == {"c"}:
        found = _across(op, view, form.axes[0], "sum" if form.kind == "mean" else form.kind)
        if form.kind != "mean":
            return found
        result = Value(np.dtype(np.float16), tuple(found.shape))
        operands = found, np.array(1 / view.lanes.size)
        return applied(op, Sizes(Graph({}, [], [])), "{0} * {1}", operands, result, total=True)
    pixels = sorted(factor.kind for factor in view.factors if factor.kind in "hw")
    if sorted(held) != pixels or form.kind not in ("sum", "mean"):
        raise Unfit("it reduces neither the channels nor the whole image")
    if not held:
        return view
    view = view.narrowed(op)
    node = Total(op, Extent(view.node.extent.n, 1, 1), view.node.lanes, (view.node,), POINT, form.kind == "mean")
    return View(node, tuple(() if at in form.axes else axis for at, axis in enumerate(view.axes)), view.lanes)


def _transposed(view: View, form: forms.Transpose, result: Value) -> View | Blocks:
    if form.shape is None:
        return view.transposed(form.order).reshaped(result.shape)
    if form.order == (0, 1, 3, 5, 2, 4) and form.shape[:3] + form.shape[4:5] == (None, None, -1, -1):
        return Blocks(view, (form.shape[3] or 1, form.shape[5] or 1))
    shape, sizes = list[Any](), view.shape
    for at, size in enumerate(form.shape):
        shape.append(sizes[0] if size is None else sizes[0] // form.shape[at + 1] if size == -1 else size)
        if (sizes[0] if size is None else sizes[0] // shape[-1]) == (sizes[0] if size is None else 1):
            sizes = sizes[1:] or [1]
        else:
            sizes = [sizes[0] // shape[-1], *sizes[1:]]
    return view.reshaped(shape).transposed(form.order).reshaped(result.shape)

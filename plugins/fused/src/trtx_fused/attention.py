"""Two products with a softmax between them as one node, whose scores never reach memory."""

from dataclasses import dataclass

import numpy as np

from trtx import Array, Op
from trtx.ext import forms
from trtx_fused.nodes import POINT, Attention, Node, rounded
from trtx_fused.sizes import Sizes, Unfit
from trtx_fused.views import View, axis_of, kinds, reordered

_LARGEST_HEAD = 128


@dataclass(frozen=True)
class Scores:
    """Both views have their tokens in the last axis but one. `shares` says that the softmax has been taken."""

    queries: View
    keys: View
    scale: float
    shares: bool = False


def _swapped(view: View) -> View:
    *leading, rows, columns = range(len(view.axes))
    return view.transposed([*leading, columns, rows])


def _heads(view: View) -> Array:
    """The lanes of each head."""
    *leading, tokens, features = map(kinds, view.axes)
    if "".join(leading).replace("c", "") not in "n" or tokens not in ("h", "w", "hw") or set(features) != {"c"}:
        raise Unfit("it is no product over the channels of two sequences")
    if view.shape[-1] > _LARGEST_HEAD:
        raise Unfit(f"its heads have more than {_LARGEST_HEAD} channels")
    return view.lanes.reshape(-1, view.shape[-1])


def _leading(view: View) -> list[object]:
    return [[(factor.kind, factor.size) for factor in axis] for axis in view.axes[:-2]]


def scored(left: View, right: View, form: forms.Product) -> Scores:
    if min(len(left.axes), len(right.axes)) < 2:
        raise Unfit("it multiplies by a vector")
    queries, keys = _swapped(left) if form.transposed[0] else left, right if form.transposed[1] else _swapped(right)
    if _heads(queries).shape != _heads(keys).shape or _leading(queries) != _leading(keys):
        raise Unfit("its inputs have different heads")
    return Scores(queries, keys, form.scale)


def attended(op: Op, sizes: Sizes, scores: Scores, values: View, form: forms.Product) -> View:
    if not scores.shares or form.transposed[0] or form.scale != 1 or len(values.axes) < 2:
        raise Unfit("it does not weigh values by a softmax")
    queries, keys = scores.queries, scores.keys
    values = _swapped(values) if form.transposed[1] else values
    if _heads(values).shape != _heads(keys).shape or _leading(values) != _leading(keys):
        raise Unfit("its values have other heads than its keys")
    if kinds(values.axes[-2]) != kinds(keys.axes[-2]):
        raise Unfit("its values are in another order than its keys")
    for first, second in zip(keys.node.extent, values.node.extent, strict=True):
        sizes.require_equal(first, second, op)
    heads, size = _heads(queries).shape
    width = rounded(size, 16)
    wanted: dict[Node, list[Array]] = {}
    starts = []
    for view in (queries, keys, values):
        starts.append(len(wanted.setdefault(view.node, [])) * heads * width)
        wanted[view.node].append(np.pad(_heads(view), [(0, 0), (0, width - size)], mode="edge").ravel())
    nodes = {node: reordered(op, node, np.concatenate(lanes)) for node, lanes in wanted.items()}
    sources = tuple(nodes[view.node] for view in (queries, keys, values))
    node = Attention(op, queries.node.extent, heads * width, sources, POINT, tuple(starts), size, scores.scale)
    axes = (*queries.axes[:-1], axis_of("c", size))
    lanes = np.arange(heads)[:, None] * width + np.arange(size)
    return View(node, axes, lanes.reshape([f.size for axis in axes for f in axis if f.kind == "c"]))

"""Two products with a softmax between them as one node, whose scores never reach memory."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from trtx import Array, Graph, Op
from trtx.ext import forms
from trtx_fused.nodes import POINT, Attention, Extent, Input, Node, rounded
from trtx_fused.sizes import Size, Sizes, Unfit
from trtx_fused.views import View, axis_of, kinds, reordered

_LARGEST_HEAD = 128


@dataclass(frozen=True)
class Scores:
    """Both views have their tokens in the last axis but one. `shares` says that the softmax has been taken."""

    queries: View
    keys: View
    scale: float
    shares: bool = False
    mask: Input | None = None
    watches_mask: bool = False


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


def masked(op: Op, sizes: Sizes, scores: Scores, graph: Graph, added: str | Array) -> Scores:
    """With a constant added, or the tensor of that name."""
    if scores.shares or scores.mask:
        raise Unfit("it adds to the scores of attention too late, or twice")
    if not isinstance(added, str):
        found = _mask_sizes(op, sizes, scores, added.shape, added.shape)
        return replace(scores, mask=_mask(op, found, "", np.dtype(np.float32), added))
    value = graph.values[added]
    if value.guarded or 0 in value.min_shape or value.elements is not None:
        raise Unfit("its mask may be empty, or is computed from sizes")
    found = _mask_sizes(op, sizes, scores, value.shape, [sizes.of_input(added, at) for at in range(value.ndim)])
    watches = any(one.dtype == np.float16 for one in graph.with_outputs([added]).values.values())
    return replace(scores, mask=_mask(op, found, added, value.dtype, None), watches_mask=watches)


def _mask(op: Op, sizes: Mapping[str, Size], name: str, dtype: np.dtype[np.generic], values: Array | None) -> Input:
    heads = int(sizes.get("c", 1))
    return Input(op, Extent(*(sizes.get(kind, 1) for kind in "nhw")), heads, (), name, dtype, heads, True, values)


def _mask_sizes(op: Op, sizes: Sizes, scores: Scores, shape: Sequence[Any], named: Sequence[Size]) -> dict[str, Size]:
    """Those that are not 1, of the batch "n", the heads "c", the queries "h" and the keys "w"."""
    axes = [*scores.queries.axes[:-1], scores.keys.axes[-2]]
    roles = [*map(kinds, axes[:-2]), "h", "w"]
    found: dict[str, Size] = {}
    for at in (at for at in range(-len(shape), 0) if shape[at] != 1):
        role, axis = roles[at], axes[at]
        if "".join([*found, role]) not in ("n", "c", "nc") and role not in ("h", "w"):
            raise Unfit("its mask has the batch and the heads in another order")
        if role == "c" and shape[at] != len(_heads(scores.queries)):
            raise Unfit("its mask is for some of the heads")
        if shape[at] != math.prod(factor.size for factor in axis):
            if len(axis) != 1:
                raise Unfit("its mask may not fit the image")
            extent = (scores.keys if role == "w" else scores.queries).node.extent
            sizes.require_equal(named[at], extent["nhw".index(axis[0].kind)], op)
        found[role] = named[at]
    return found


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
    scoring = scores.scale, scores.mask, scores.watches_mask
    node = Attention(op, queries.node.extent, heads * width, sources, POINT, tuple(starts), size, *scoring)
    axes = (*queries.axes[:-1], axis_of("c", size))
    lanes = np.arange(heads)[:, None] * width + np.arange(size)
    return View(node, axes, lanes.reshape([f.size for axis in axes for f in axis if f.kind == "c"]))

"""Views of what pointwise ops and concatenations give, whose operands have to line up."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from trtx import Array, Op
from trtx.ext import Value
from trtx_fused.images import unshuffled
from trtx_fused.meaning import is_wide
from trtx_fused.nodes import Apply, Constant, Extent, Input, Node
from trtx_fused.sizes import Size, Sizes, Unfit
from trtx_fused.views import Axis, View, joined, kinds, picked


def applied(op: Op, sizes: Sizes, text: str, operands: Sequence[View | Array], result: Value, *, total: bool) -> View:
    views = {one: _to_rank(one, result.ndim).narrowed(op) for one in operands if isinstance(one, View)}
    if not views:
        raise Unfit("all its inputs are constant")
    if len({tuple(map(kinds, view.axes)) for view in views.values()}) > 1:
        views = {given: unshuffled(op, sizes, view) for given, view in views.items()}
    axes = _common_axes([view.axes for view in views.values()])
    if any((size == 1) != (not axis) for size, axis in zip(result.shape, axes, strict=True)):
        raise Unfit("a constant makes its result larger")
    extent = _common_extent(op, sizes, list(views.values()))
    widest = max(views.values(), key=lambda view: view.lanes.size)
    if any(view.lanes.ndim and _channel_factors(view.axes) != _channel_factors(axes) for view in views.values()):
        raise Unfit("it broadcasts some of the channels")
    # A formula that can fail must not meet a lane of some other channel.
    exposed = not total and widest.lanes.size < widest.node.lanes
    if exposed or any(view.lanes.ndim and not np.array_equal(view.lanes, widest.lanes) for view in views.values()):
        views = {given: view.picked(op) if exposed else view.plain(op) for given, view in views.items()}
        widest = max(views.values(), key=lambda view: view.lanes.size)
    model = replace(widest, axes=axes)

    def operand(given: View | Array) -> Node | float:
        if not isinstance(given, View):
            return constant(op, model, extent, given)
        view = views[given]
        if np.array_equal(view.lanes, model.lanes):
            return view.node
        return picked(op, view.node, np.full(model.node.lanes, view.lanes))

    nodes = list(map(operand, operands))
    sources = tuple(dict.fromkeys(one for one in nodes if isinstance(one, Node)))
    return replace(model, node=Apply(op, extent, model.node.lanes, sources, text, nodes, total))


def constant(op: Op, view: View, extent: Extent, values: Array) -> Node | float:
    """Values that broadcast against a view, whose result has that extent."""
    with np.errstate(over="ignore"):
        values = values.astype(np.float32).reshape((1,) * (len(view.axes) - values.ndim) + values.shape)
    if not np.isfinite(values).all():
        raise Unfit("it has a constant that is not finite")
    if (values == values.flat[0]).all():
        return float(values.flat[0])
    sizes = [f.size if size > 1 else 1 for size, axis in zip(values.shape, view.axes, strict=True) for f in axis]
    if not all(isinstance(size, int) for size in sizes):
        raise Unfit("it has a constant along an axis whose size varies")
    held = "".join(map(kinds, view.axes))
    pixels = [sizes[held.index(kind)] if kind in held else 1 for kind in "nhw"]
    values = values.reshape(sizes).transpose(np.argsort(["nhwc".index(kind) for kind in held], kind="stable"))
    values = view.by_lane(values.reshape(-1, *values.shape[len(held) - view.lanes.ndim :]))
    if len(values) == 1:
        return Constant(op, Extent(1, 1, 1), view.node.lanes, (), values[0])
    if is_wide(op) or np.abs(values).max() > np.finfo(np.float16).max:
        raise Unfit("it has a constant for each pixel, which needs more than fp16")
    own = Extent(*(size if count > 1 else 1 for size, count in zip(extent, pixels, strict=True)))
    return Input(op, own, view.node.lanes, (), "", np.dtype(np.float16), view.node.lanes, False, values)


def concatenated(op: Op, sizes: Sizes, views: Sequence[View], axis: int) -> View:
    views = [unshuffled(op, sizes, view) for view in views]
    if not all(view.has_channels_in(axis) for view in views):
        raise Unfit("it joins along another axis than the channels")
    if len({tuple(kinds(one) for at, one in enumerate(view.axes) if at != axis) for view in views}) > 1:
        raise Unfit("its inputs have their pixels in different orders")
    views = [view.narrowed(op) for view in views]
    extent = views[0].node.extent
    for view in views:
        for first, second in zip(extent, view.node.extent, strict=True):
            sizes.require_equal(first, second, op)
    starts = np.cumsum([0, *(view.node.lanes for view in views)])
    lanes = np.concatenate([view.lanes.ravel() + start for view, start in zip(views, starts, strict=False)])
    node = joined(op, extent, [(view.node, range(view.node.lanes)) for view in views])
    return views[0].with_channels(axis, node, lanes)


def _to_rank(view: View, rank: int) -> View:
    shape = [1] * (rank - len(view.axes)) + view.shape
    return view.reshaped(shape)


def _channel_factors(axes: Sequence[Axis]) -> list[tuple[int, object]]:
    return [(at, factor.size) for at, axis in enumerate(axes) for factor in axis if factor.kind == "c"]


def _common_axes(given: Sequence[tuple[Axis, ...]]) -> tuple[Axis, ...]:
    axes = []
    for rivals in zip(*given, strict=True):
        held = [axis for axis in rivals if axis]
        if len(set(map(kinds, held))) > 1:
            raise Unfit("its inputs have their pixels in different orders")
        for factors in zip(*held, strict=True):
            sizes = tuple({factor.size for factor in factors})
            if len(sizes) > 1 and min(Value(np.dtype(np.float32), sizes).min_shape) <= 1:
                raise Unfit("it may broadcast a size that is 1 only at times")
        axes.append(held[0] if held else ())
    if any("".join(map(kinds, axes)).count(kind) > 1 for kind in "nhw"):
        raise Unfit("it pairs each pixel with each other one")
    return tuple(axes)


def _common_extent(op: Op, sizes: Sizes, views: Sequence[View]) -> Extent:
    extent: list[Size] = []
    for rivals in zip(*(view.node.extent for view in views), strict=True):
        held = [size for size in rivals if size != 1] or [1]
        for size in held:
            sizes.require_equal(held[0], size, op)
        extent.append(held[0])
    return Extent(*extent)

"""Puts a detector's rows into the reference's order, where rounding has made neighbours change places."""

import math
from collections.abc import Collection, Mapping

import numpy as np

from trtx import Array, Graph, Op
from trtx.ext import Ranks, Registry, is_float
from trtx.tooling import all_ops

_CORNERS = 4
_FARTHEST = 16  # places that a row may have moved


def ranking_ops(graph: Graph, registry: Registry) -> list[Op]:
    """Those that order results by scores, or hold such an op in a region."""
    return [op for op in graph.ops if any(registry.trait(one, Ranks) for one in all_ops([op]))]


def ranked_outputs(graph: Graph, registry: Registry) -> list[str]:
    ranking, after = set(ranking_ops(graph, registry)), set[str]()
    for op in graph.ops:
        after.update(op.writes if op in ranking or not after.isdisjoint(op.reads) else ())
    return [name for name in graph.outputs if name in after]


def in_order(
    actual: Mapping[str, Array], right: Mapping[str, Array], ranked: Collection[str]
) -> tuple[dict[str, Array], int]:
    """The results, and how many rows were moved. The boxes decide, and scores, labels and masks move with them."""
    fitting = {name: actual[name] for name in ranked if name in actual and actual[name].shape == right[name].shape}
    boxes = [
        name for name, one in fitting.items() if is_float(one.dtype) and one.ndim > 1 and one.shape[-1] >= _CORNERS
    ]
    if not boxes:
        return dict(actual), 0
    key = min(boxes, key=lambda name: (fitting[name].ndim, fitting[name].shape[-1]))
    leading, width = fitting[key].shape[:-1], fitting[key].shape[-1]
    order = _matching(*(one[key].reshape(-1, width).astype(np.float64) for one in (actual, right)))
    moved = {
        name: one.reshape(math.prod(leading), *one.shape[len(leading) :])[order].reshape(one.shape)
        for name, one in fitting.items()
        if one.shape[: len(leading)] == leading
    }
    return {**actual, **moved}, int((order != np.arange(len(order))).sum())


def _matching(rows: Array, right: Array) -> Array:
    """Fetches a later row wherever that is much nearer to the right one."""
    order = np.arange(len(rows))
    for at in range(len(rows)):
        distances = np.abs(rows[order[at : at + _FARTHEST + 1]] - right[at]).sum(1)
        if distances[best := int(distances.argmin())] < distances[0] / 4:
            order[at : at + best + 1] = np.roll(order[at : at + best + 1], 1)
    return order

"""Finds the tensors whose last bit can decide a later result: 41 / 41 is floored to 1, but 41 * (1 / 41) to 0."""

from collections.abc import Iterable

import numpy as np

from trtx._ir.catalog import Catalog
from trtx._ir.graph import CONTROL, Graph, Op, only_measures
from trtx._ir.traits import Jumps, Measures, Smooth
from trtx._ir.types import FLOAT16, is_float
from trtx._passes.magnitudes import Magnitudes

_FEW_TERMS = 8


def exact_tensors(graph: Graph, catalog: Catalog, given: Iterable[str] = ()) -> set[str]:
    """Those that reach a jump, or one of the `given`, through ops which can be exact."""
    exact = set(given)
    for op in reversed(graph.ops):
        if jumps := catalog.trait(op, Jumps):
            exact.update(name for slot in jumps.only for name in op.inputs.get(slot, ()))
        if only_measures(op, graph) or catalog.trait(op, Measures):
            exact.update(name for name in op.reads if name in graph.values and graph.values[name].elements is not None)
            exact.update(() if only_measures(op, graph) else catalog.elements_read(op))
        elif _jumps(op, graph, catalog) or (not exact.isdisjoint(op.writes) and not _is_inexact(op, graph, catalog)):
            exact.update(op.reads)
    return exact


def _jumps(op: Op, graph: Graph, catalog: Catalog) -> bool:
    """So does any op that turns floats into integers, and one that says nothing of itself may."""
    if catalog.trait(op, Smooth):
        return False
    to_integers = any(not is_float(graph.values[name].dtype) for name in op.writes if name in graph.values)
    jumps = catalog.trait(op, Jumps)
    return to_integers or bool(jumps and not jumps.only) or op.type in CONTROL or not catalog.converters[op.type].traits


def _is_inexact(op: Op, graph: Graph, catalog: Catalog) -> bool:
    """A long sum of products by trained weights has last bits that depend on its order, on any device."""
    filter = Magnitudes(graph, catalog).filter(op)
    if not filter or filter.weights[0, 0].size <= _FEW_TERMS:
        return bool(catalog.trait(op, Smooth))
    with np.errstate(over="ignore"):
        return not np.array_equal(filter.weights, filter.weights.astype(FLOAT16))

"""How far TensorRT-RTX's fp32 sums, which all fall a little short, move a model's results."""

import math
from collections.abc import Callable, Mapping

import numpy as np

from trtx import Array, Converter, Graph, Op
from trtx.ext import Registry, evaluate
from trtx.tooling import evaluate_graph
from trtx_deploy._error import relative_error

_FOR_EACH_TERM = 8e-9
_TERMS_OF_A_PIECE = 128
_MOST = 1e-3
"""A model that moves further than this would hide a fault within its bound, so its user has to choose one."""


def explained_error(graph: Graph, data: Mapping[str, Array], right: Mapping[str, Array], registry: Registry) -> float:
    """The worst error among the outputs of the reference, when each convolution and product falls short."""
    values = evaluate_graph(graph, data, registry.converters, _falling_short)
    errors = [relative_error(values[name], right[name]) for name in graph.outputs]
    return min(max((error for error in errors if error < math.inf), default=0.0), _MOST)


def _falling_short(converter: Converter, op: Op, lookup: Callable[[str], Array]) -> dict[str, Array]:
    results = evaluate(converter, op, lookup)
    if converter.numerics != "heavy":
        return results
    kept = np.float32(1 - _FOR_EACH_TERM * _terms(*map(lookup, op.reads)))
    return {name: one * kept if one.dtype == np.float32 else one for name, one in results.items()}


def _terms(first: Array, *others: Array) -> int:
    """A convolution is added up in pieces, while a product with a matrix is one sum."""
    matrices = [one for one in others[:1] if one.ndim == 2 and first.ndim and first.shape[-1] in one.shape]
    return max(first.shape[-1] if matrices else 0, _TERMS_OF_A_PIECE)

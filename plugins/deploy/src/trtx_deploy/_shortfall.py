"""How far TensorRT-RTX's fp32 sums, which all fall a little short, move a model's results."""

import math
from collections.abc import Mapping

import numpy as np

from trtx import Array, Graph
from trtx.ext import Registry, evaluate
from trtx_deploy._error import relative_error

_FOR_EACH_TERM = 8e-9
_TERMS_OF_A_PIECE = 128
_MOST = 1e-3
"""A model that moves further than this would hide a fault within its bound, so its user has to choose one."""


def explained_error(graph: Graph, data: Mapping[str, Array], right: Mapping[str, Array], registry: Registry) -> float:
    """The worst error among the outputs of the reference, when each convolution and product falls short."""
    values = {**graph.weights, **data}
    last_reader = {name: op for op in graph.ops for name in op.reads if name not in graph.outputs}
    for op in graph.ops:
        converter = registry.converters[op.type]
        results = evaluate(converter, op, values.__getitem__)
        if converter.numerics == "heavy":
            kept = np.float32(1 - _FOR_EACH_TERM * _terms(*(values[name] for name in op.reads)))
            results = {name: one * kept if one.dtype == np.float32 else one for name, one in results.items()}
        values.update(results)
        for name in {name for name in op.reads if last_reader.get(name) is op}:
            del values[name]
    errors = [relative_error(values[name], right[name]) for name in graph.outputs]
    return min(max((error for error in errors if error < math.inf), default=0.0), _MOST)


def _terms(first: Array, *others: Array) -> int:
    """A convolution is added up in pieces, while a product with a matrix is one sum."""
    matrices = [one for one in others[:1] if one.ndim == 2 and first.ndim and first.shape[-1] in one.shape]
    return max(first.shape[-1] if matrices else 0, _TERMS_OF_A_PIECE)

"""Holds the results of fused kernels to those of the layers and, where the two differ, to the reference."""

import math
from collections import defaultdict
from collections.abc import Mapping, Sequence

import numpy as np

from trtx._ir.catalog import Catalog
from trtx._ir.graph import CAST, Graph, Op
from trtx._ir.reference import evaluate_graph
from trtx._ir.traits import Moves
from trtx._ir.types import Array, is_float

Arrays = Mapping[str, Array]

_ALIKE = 0.01
_AS_GOOD = 1.5
_HOPELESS = 10
"""So many times the layers' error is not the luck of one sample."""
_LEAST, _MOST = 1e-6, 0.99
"""Beyond these, a probability in fp16 no longer tells what it came from."""
_TELLING = 100


class Crosscheck:
    """Judges some tensors of a graph. One sample's errors are partly luck, so those of several are pooled.

    Attributes:
        hidden: The inputs of sigmoids and softmaxes whose results were saturated, and so told too little.
    """

    def __init__(self, graph: Graph, catalog: Catalog, names: Sequence[str]) -> None:
        self._graph, self._catalog, self._names = graph, catalog, names
        self._writers = {name: op for op in graph.ops for name in op.writes}
        self._squares = defaultdict[str, Array](lambda: np.zeros(2))
        self._samples = 0
        self.hidden: list[str] = []
        self.flaw, self.is_settled = "no sample gave results that could be compared", False

    def add(self, inputs: Arrays, layers: Arrays, fused: Arrays) -> None:
        """Take one more sample into account. `flaw` is then empty if the kernels pass."""
        if not all(layers[name].size and np.isfinite(layers[name]).all() for name in self._names):
            return
        logits = {name: found for name in self._names if (found := self._logits(name, layers[name]))}
        self.hidden = [source for name, source in logits.items() if _is_saturated(layers[name])]
        apart = [name for name in self._names if _error(fused[name], layers[name], odds=name in logits) > _ALIKE]
        right = evaluate_graph(self._graph.with_outputs(apart), inputs, self._catalog.converters)
        self._samples += 1
        for name in apart:
            self._squares[name] += [
                _error(side[name], right[name], odds=name in logits) ** 2 for side in (fused, layers)
            ]
        self.flaw, self.is_settled = "", True
        for name, squares in self._squares.items():
            ours, theirs = np.sqrt(squares / self._samples)
            if ours > _AS_GOOD * theirs or ours == math.inf:
                op = self._writers[name].notes.origins[-1]
                self.flaw = f"at {op} they are {ours:.2g} from the reference, and the layers only {theirs:.2g}"
                self.is_settled = ours > _HOPELESS * theirs or ours == math.inf
                break

    def _logits(self, name: str, values: Array) -> str | None:
        """If a tensor holds probabilities, the one that they were made from."""
        op: Op | None = self._writers[name]
        while op and len(op.reads) == 1 and (op.type == CAST or self._catalog.trait(op, Moves)):
            op = self._writers.get(op.reads[0])
        if not op or len(op.reads) != 1 or self._catalog.converters[op.type].numerics != "bounded":
            return None
        return op.reads[0] if is_float(values.dtype) and values.min() >= 0 and values.max() <= 1 else None


def _is_saturated(probabilities: Array) -> bool:
    telling = np.count_nonzero((probabilities > _LEAST) & (probabilities < _MOST))
    return bool(telling < min(_TELLING, probabilities.size / 2))


def _error(actual: Array, right: Array, *, odds: bool) -> float:
    """The relative L2 error, or the share of labels that differ.

    Probabilities are judged by the logarithms of their `odds`, or else the few largest would decide alone.
    """
    if actual.shape != right.shape or not np.isfinite(actual).all():
        return math.inf
    if not is_float(actual.dtype):
        return float(np.mean(actual != right))
    actual, right = actual.astype(np.float64), right.astype(np.float64)
    if odds:
        actual, right = actual.clip(_LEAST, _MOST), right.clip(_LEAST, _MOST)
        telling = (actual != right) | ((right > _LEAST) & (right < _MOST))
        actual, right = (np.log(one[telling] / (1 - one[telling])) for one in (actual, right))
    distance = float(np.linalg.norm(actual - right))
    # Odds near 1 have logarithms near 0, whose relative error means nothing.
    size = max(float(np.linalg.norm(right)), math.sqrt(right.size) * odds)
    return distance / size if size > 0 else math.inf if distance else 0.0

"""Estimates, from the time of each kernel, what leaving some of the fused ops to the layers would gain."""

from collections import Counter, defaultdict
from collections.abc import Sequence

Rows = Sequence[tuple[str, tuple[str, ...], float]]
"""As `Measurable.attribute` gives them."""

_CROSSING_SECONDS = 5e-6


def scaled(rows: Rows, seconds: float) -> Rows:
    """Timing kernels apart adds to each, so they are scaled to the time that they take together."""
    total = sum(row[2] for row in rows) or 1
    return [(name, ops, own * seconds / total) for name, ops, own in rows]


def gain_of_mixing(layers: Rows, fused: Rows, fused_ops: set[str]) -> float:
    """The seconds saved if the best runs of the launches that compute `fused_ops` become layers again."""
    of_op: dict[str, float] = defaultdict(float)
    for _, ops, seconds in scaled([row for row in layers if row[1]], sum(row[2] for row in layers)):
        for op in ops:
            of_op[op] += seconds / len(ops)
    launches = Counter(op for _, ops, _ in fused for op in ops)
    # The most that is saved so far, if the latest launch stays, and if it goes.
    staying = going = 0.0
    for _, ops, seconds in fused:
        if fused_ops.issuperset(ops):
            saved = seconds - sum(of_op[op] / launches[op] for op in ops) if ops else 0.0
            staying, going = max(staying, going - _CROSSING_SECONDS), max(going, staying - _CROSSING_SECONDS) + saved
    return max(staying, going)

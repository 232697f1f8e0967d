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


def best_mix(layers: Rows, fused: Rows, fused_ops: set[str]) -> tuple[float, frozenset[str]]:
    """The seconds saved if the best runs of the launches that compute `fused_ops` become layers, and their ops."""
    of_op: dict[str, float] = defaultdict(float)
    for _, ops, seconds in scaled([row for row in layers if row[1]], sum(row[2] for row in layers)):
        for op in ops:
            of_op[op] += seconds / len(ops)
    launches = Counter(op for _, ops, _ in fused for op in ops)
    # The most that is saved so far, and the ops that go for it: if the latest launch stays, and if it goes.
    staying = going = (0.0, tuple[str, ...]())
    for _, ops, seconds in fused:
        if ops and fused_ops.issuperset(ops):
            saved, gone = max(going, (staying[0] - _CROSSING_SECONDS, staying[1]))
            staying = max(staying, (going[0] - _CROSSING_SECONDS, going[1]))
            going = saved + seconds - sum(of_op[op] / launches[op] for op in ops), (*gone, *ops)
    saved, gone = max(staying, going)
    return saved, frozenset(op for op, count in Counter(gone).items() if count == launches[op])

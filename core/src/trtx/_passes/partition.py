"""Groups ops into as few engines as leave no cycle."""

from collections import defaultdict
from collections.abc import Collection, Sequence

from trtx._ir.graph import Op


def partition(ops: Sequence[Op], outside: Collection[Op]) -> list[Op | list[Op]]:
    """The ordered ops as a sequence of groups and, between them, of the ops that must stay `outside` a group.

    A group that follows an outside op cannot also feed it. So an op's level counts the times that a path to it
    leaves a group, and each level is one group.
    """
    writer = {name: op for op in ops for name in op.writes}
    level: dict[Op, int] = {}
    for op in ops:
        sources = (writer[name] for name in op.reads if name in writer)
        level[op] = max((level[source] + (op in outside and source not in outside) for source in sources), default=0)
    before: dict[int, list[Op]] = defaultdict(list)
    groups: dict[int, list[Op]] = defaultdict(list)
    for op in ops:
        (before if op in outside else groups)[level[op]].append(op)
    sequence: list[Op | list[Op]] = []
    for at in sorted(set(level.values())):
        sequence += before[at]
        if groups[at]:
            sequence.append(groups[at])
    return sequence

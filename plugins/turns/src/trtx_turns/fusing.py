"""Chooses the ops of a loop's body that go into its kernel."""

from collections import Counter, defaultdict
from collections.abc import Collection, Mapping, Sequence

import numpy as np

from trtx import Graph, Op
from trtx.ext import Catalog, Fusion, Stopwatch, needed_reads, sources_of
from trtx_turns.lifting import Lifter, Meaning, meaning_of
from trtx_turns.tensors import UnfitError

_FEWEST_OPS = 3
_MOST_WORK = 1 << 24  # beyond this, the whole GPU is faster than the few blocks that can wait for each other
_LIKELY_SHARED_BYTES = 64 << 10  # what every GPU has


def finds(graph: Graph, catalog: Catalog) -> bool:
    return bool(_fusions(graph, catalog, 227 << 10, ()))


def fuse(graph: Graph, catalog: Catalog, stopwatch: Stopwatch | None, spared: Collection[Op]) -> list[Fusion]:
    return _fusions(graph, catalog, stopwatch.chip.shared_bytes if stopwatch else _LIKELY_SHARED_BYTES, spared)


def _fusions(graph: Graph, catalog: Catalog, shared_bytes: int, spared: Collection[Op]) -> list[Fusion]:
    """One, or none. An op that does not fit is left out, which may cut off others, so this goes round."""
    meanings = {op: found for op in graph.ops if op not in spared and (found := meaning_of(op, graph, catalog))}
    while len(ops := _largest_group(graph, meanings)) >= _FEWEST_OPS:
        reads = _reads(graph, {op: meanings[op] for op in ops})
        outside = {*graph.outputs, *(name for op, names in reads.items() if op not in ops for name in names)}
        lifter = Lifter(graph, Counter([*outside, *(name for op in ops for name in reads.get(op, ()))]))
        try:
            for op in filter(reads.__contains__, ops):
                lifter.lift(op, meanings[op])
                for name in filter(outside.__contains__, op.writes):
                    lifter.kernel.output(name, graph.values[name], lifter.tensor(name))
        except UnfitError:
            del meanings[op]
            continue
        kernel = lifter.kernel
        if kernel.work > _MOST_WORK or kernel.most_shared_bytes > shared_bytes:
            break
        plan = kernel.plan(list(dict.fromkeys(str(origin) for op in ops for origin in op.notes.origins)))
        weights = np.frombuffer(bytes(kernel.weights), np.uint8)
        return [Fusion(ops, list(plan["inputs"]), list(plan["outputs"]), plan, weights, ops[-1:], kernel.checks)]
    return []


def _reads(graph: Graph, fused: Mapping[Op, Meaning]) -> dict[Op, Sequence[str]]:
    def reads_of(op: Op) -> Sequence[str]:
        if op not in fused:
            return op.reads
        return [name for name in sources_of(op, fused[op]) if graph.values[name].elements is None]

    return needed_reads(graph, reads_of)


def _largest_group(graph: Graph, meanings: Mapping[Op, Meaning]) -> list[Op]:
    """An op's level counts how often a path to it leaves the kernel. The ops of one level make no cycle."""
    writers = {name: op for op in graph.ops for name in op.writes}
    level, groups = dict[Op, int](), defaultdict[int, list[Op]](list)
    for op, names in _reads(graph, meanings).items():
        sources = (writers[name] for name in names if name in writers)
        level[op] = max((level[one] + (one in meanings and op not in meanings) for one in sources), default=0)
        groups[level[op]] += [op] * (op in meanings)
    return max(groups.values(), key=len, default=[])

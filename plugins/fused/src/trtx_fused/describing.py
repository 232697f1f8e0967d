"""Turns the chosen kernels into a plan."""

from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np

from trtx import Array, Op
from trtx_fused.candidates import Candidate
from trtx_fused.nodes import Across, Constant, Dense, Depthwise, Node, Total
from trtx_fused.plans import ALIGNMENT
from trtx_fused.sizes import Size
from trtx_fused.stages import Stage
from trtx_fused.steps import Chain
from trtx_fused.weights import packed


def kept_bytes(node: Node) -> list[Size]:
    """The factors of its size in memory."""
    return [*node.extent, node.lanes, 8 if isinstance(node, Total) else 2]


def ops_of(chain: Chain) -> list[Op]:
    """Those whose arithmetic it does, the last one last."""
    seen, waiting = set[Node](), [node for stage in (*chain.gate, *chain.stages) for node in stage.members]
    while waiting:
        if (node := waiting.pop()) not in seen and node not in chain.reads and not isinstance(node, Constant):
            seen.add(node)
            waiting += node.sources
    return list(dict.fromkeys(node.op for node in sorted(seen, key=lambda node: node.serial)))


def _title(chain: Chain) -> Iterator[str]:
    for node in (step.heavy for step in chain.steps if step.heavy):
        window = "x".join(map(str, node.window.sizes))
        if isinstance(node, Dense | Depthwise):
            kind = "conv" if isinstance(node, Dense) else "max" if node.weights is None else "depthwise"
            yield f"{window} {kind}"
        else:
            yield node.kind if isinstance(node, Across) else type(node).__name__.lower()


def described(candidate: Candidate, kept: Callable[[Node], Any], weights: Callable[[Node], int]) -> dict[str, Any]:
    """A launch, whose nodes in memory and whose weights are called as those functions say."""
    layout, chain = candidate.layout, candidate.layout.chain
    return {
        "title": ", ".join(_title(chain)) or "pointwise",
        "ops": list(dict.fromkeys(str(origin) for op in ops_of(chain) for origin in op.notes.origins)),
        "spans": chain.spans,
        "extent": chain.last.node.extent,
        "tile": [layout.tiling.rows, layout.tiling.columns, layout.slices],
        "threads": layout.tiling.threads,
        "shared": layout.shared,
        "args": [
            (kind, (kept(what) if kind == "kept" else weights(what)) if isinstance(what, Node) else what)
            for kind, what in candidate.source.arguments.listed
        ],
    }


class Describer:
    """Gathers the weights, sources and blamed ops of all the schedules of one region."""

    def __init__(self) -> None:
        self.texts: dict[str, int] = {}
        self.watched: dict[Op, int] = {}
        self._offsets: dict[Node, int] = {}
        self._parts: list[Array] = []
        self._size = 0

    @property
    def weights(self) -> Array:
        return np.concatenate([np.zeros(0, np.uint8), *self._parts])

    def _offset(self, node: Node) -> int:
        if node not in self._offsets:
            data = np.ascontiguousarray(packed(node)).reshape(-1).view(np.uint8)
            self._parts += [data, np.zeros(-len(data) % ALIGNMENT, np.uint8)]
            self._offsets[node], self._size = self._size, self._size + len(data) + len(self._parts[-1])
        return self._offsets[node]

    def schedule(self, chosen: Sequence[Candidate]) -> dict[str, Any]:
        """Launches go by level. Those of one level need nothing from each other, so only the first of them waits."""
        level_of: dict[Stage, int] = {}
        levels: dict[Candidate, int] = {}
        for candidate in sorted(chosen, key=lambda one: one.layout.chain.stages[0].depth):
            chain = candidate.layout.chain
            # Level 0 is that of the launch which clears the sums.
            earliest = int(isinstance(chain.stages[-1].root, Total))
            levels[candidate] = max((level_of[stage] + 1 for stage in chain.reads.values()), default=earliest)
            level_of.update(dict.fromkeys(chain.stages, levels[candidate]))
        kept: dict[Node, dict[str, Any]] = {}
        launches, level = [], 0

        def number(node: Node) -> int:
            new = {"number": len(kept), "bytes": kept_bytes(node), "sums": isinstance(node, Total), "first": level}
            kept.setdefault(node, new)["last"] = level
            return int(kept[node]["number"])

        for candidate in sorted(levels, key=lambda one: (levels[one], -one.estimate)):
            waits, level = levels[candidate] > level, levels[candidate]
            text = self.texts.setdefault(candidate.source.text, len(self.texts))
            blame = self.watched.setdefault(ops_of(candidate.layout.chain)[-1], len(self.watched) + 1)
            launches.append(
                {**described(candidate, number, self._offset), "text": text, "waits": int(waits), "blame": blame}
            )
        return {"launches": launches, "kept": list(kept.values())}

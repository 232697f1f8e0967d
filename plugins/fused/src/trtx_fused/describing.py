"""Turns the chosen kernels into a plan."""

from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import numpy as np

from trtx import Array, Op
from trtx_fused.candidates import Candidate
from trtx_fused.nodes import Across, Constant, Dense, Depthwise, Node, Total, rounded
from trtx_fused.plans import ALIGNMENT
from trtx_fused.sizes import Size
from trtx_fused.stages import Stage
from trtx_fused.steps import Chain
from trtx_fused.weights import Packing, packed, packed_bytes

_PACKERS = 8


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


def described(candidate: Candidate, kept: Callable[[Node], Any], weights: Callable[[Packing], int]) -> dict[str, Any]:
    """A kernel, whose nodes in memory and whose weights are called as those functions say."""
    layout = candidate.layout
    return {
        "tile": [layout.tiling.rows, layout.tiling.columns, layout.slices],
        "threads": layout.tiling.threads,
        "shared": layout.shared,
        "args": [
            (kind, kept(what) if isinstance(what, Node) else weights(what) if isinstance(what, Packing) else what)
            for kind, what in candidate.source.arguments.listed
        ],
    }


class Describer:
    """Gathers the weights, sources and blamed ops of all the schedules of one region."""

    def __init__(self) -> None:
        self.texts: dict[str, int] = {}
        self.watched: dict[Op, int] = {}
        self._offsets: dict[Packing, int] = {}
        self._size = 0

    @property
    def weights(self) -> Array:
        whole = np.zeros(self._size, np.uint8)

        def pack(packing: Packing, offset: int) -> None:
            data = np.ascontiguousarray(packed(packing)).reshape(-1).view(np.uint8)
            whole[offset : offset + packed_bytes(packing)] = data

        with ThreadPoolExecutor(_PACKERS, "trtx-pack") as pool:
            list(pool.map(pack, self._offsets, self._offsets.values()))
        return whole

    def _offset(self, packing: Packing) -> int:
        if packing not in self._offsets:
            self._offsets[packing] = self._size
            self._size += rounded(packed_bytes(packing), ALIGNMENT)
        return self._offsets[packing]

    def schedule(self, chosen: Sequence[Sequence[Candidate]]) -> dict[str, Any]:
        """Each launch has one or more kernels for the same chain, which suit different sizes.

        Launches go by level. Those of one level need nothing from each other, so only the first of them waits.
        """
        kernels = {candidates[0].layout.chain: candidates for candidates in chosen}
        level_of: dict[Stage, int] = {}
        levels: dict[Chain, int] = {}
        for chain in sorted(kernels, key=lambda one: one.stages[0].depth):
            # Level 0 is that of the launch which clears the sums.
            earliest = int(isinstance(chain.stages[-1].root, Total))
            levels[chain] = max((level_of[stage] + 1 for stage in chain.reads.values()), default=earliest)
            level_of.update(dict.fromkeys(chain.stages, levels[chain]))
        kept: dict[Node, dict[str, Any]] = {}
        launches, level = [], 0

        def number(node: Node) -> int:
            new = {"number": len(kept), "bytes": kept_bytes(node), "sums": isinstance(node, Total), "first": level}
            kept.setdefault(node, new)["last"] = level
            return int(kept[node]["number"])

        for chain in sorted(levels, key=lambda one: (levels[one], -kernels[one][0].estimate)):
            waits, level, ops = levels[chain] > level, levels[chain], ops_of(chain)
            launches.append(
                {
                    "title": ", ".join(_title(chain)) or "pointwise",
                    "ops": list(dict.fromkeys(str(origin) for op in ops for origin in op.notes.origins)),
                    "spans": chain.spans,
                    "extent": chain.last.node.extent,
                    "waits": int(waits),
                    "blame": self.watched.setdefault(ops[-1], len(self.watched) + 1),
                    "kernels": self._kernels(kernels[chain], number),
                }
            )
        return {"launches": launches, "kept": list(kept.values())}

    def _kernels(self, candidates: Sequence[Candidate], kept: Callable[[Node], int]) -> list[dict[str, Any]]:
        """`times` has the nanoseconds that a kernel took with each number of blocks."""
        kernels: dict[int, dict[str, Any]] = {}
        for one in candidates:
            text = self.texts.setdefault(one.source.text, len(self.texts))
            kernel = kernels.setdefault(text, {**described(one, kept, self._offset), "text": text, "times": []})
            kernel["times"].append([one.blocks, round(min(one.nanoseconds or one.estimate, 1e12))])
        return list(kernels.values())

"""A region's launches as plain data, and what they are at one set of shapes."""

import functools
import math
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from trtx import Unsupported
from trtx.ext import Address, BoundFusion, FusedLaunch
from trtx_fused.nodes import pieces, rounded
from trtx_fused.sizes import Numbers, Shapes

ALIGNMENT = 256
_MOST_BLOCKS = 65535
_CLEAR = """KERNEL(T, 1)(int* status, Pack<pair, 4>* sums, int count) {
  await_earlier_launch();
  admit_next_launch();
  if (blockIdx.x == 0 && THREAD == 0) *status = 0;
  for (int at = blockIdx.x * T + THREAD; at < count; at += gridDim.x * T) sums[at] = {};
}
"""


@functools.cache
def _library(name: str) -> str:
    return Path(__file__).with_name(f"{name}.cu").read_text()


@functools.lru_cache(4096)
def whole_source(text: str, threads: int) -> str:
    return f"constexpr int T = {threads};\n" + "".join(map(_library, ("machine", "vectors", "steps"))) + text


def sources(plan: Any) -> list[str]:
    launches = (launch for schedule in plan["schedules"] for launch in schedule["launches"])
    return [
        whole_source(_CLEAR, 256),
        *{whole_source(plan["texts"][one["text"]], one["threads"]): 0 for one in launches},
    ]


def grid_of(spans: str, extent: Sequence[int], rows: int, columns: int, slices: int) -> tuple[int, int, int]:
    n, h, w = extent
    n, h, w = (n, h, w) if spans == "image" else (n, 1, h * w) if spans == "pixels" else (1, 1, n * h * w)
    return pieces(w, columns) * slices, pieces(h, rows), n


def launch_of(launch: Any, text: str, numbers: Numbers, kept: Callable[[Any], Address]) -> FusedLaunch:
    def argument(kind: str, what: Any) -> Address | np.generic:
        if kind in ("weights", "status"):
            return Address(kind, what or 0, own=True)
        if kind in ("tensor", "kept"):
            return kept(what) if kind == "kept" else Address(what)
        return np.float32(what) if kind == "number" else np.int32(numbers[what] if kind == "size" else launch[kind])

    grid = grid_of(launch["spans"], [numbers[size] for size in launch["extent"]], *launch["tile"])
    args = [argument(*one) for one in launch["args"]]
    source = whole_source(text, launch["threads"])
    return FusedLaunch(source, grid, launch["threads"], launch["shared"], args, launch["title"], tuple(launch["ops"]))


def bind(plan: Any, shapes: Shapes) -> BoundFusion:
    numbers = Numbers(plan["sizes"], shapes)
    numbers.check(plan["equal"])

    def product(sizes: Sequence[Any]) -> int:
        return math.prod(numbers[size] for size in sizes)

    if max(map(product, plan["extents"])) >= 1 << 31:
        raise Unsupported("an inner tensor has more than 2^31 pixels")
    pixels = product(plan["measure"])
    schedule = min(plan["schedules"], key=lambda one: abs(math.log(one["pixels"] / pixels)))
    sizes = [rounded(product(one["bytes"]), ALIGNMENT) for one in schedule["kept"]]
    offsets, sums = _offsets(schedule["kept"], sizes)
    clear: list[Any] = [Address("status", own=True), Address("scratch", own=True), np.int32(sums // 16)]
    launches = [FusedLaunch(whole_source(_CLEAR, 256), (pieces(sums + 1, 1 << 14), 1, 1), 256, 0, clear, "clear")]
    for one in schedule["launches"]:
        launches.append(
            launch_of(one, plan["texts"][one["text"]], numbers, lambda at: Address("scratch", offsets[at], True))
        )
        if max(launches[-1].grid[1:]) > _MOST_BLOCKS:
            raise Unsupported(f"a kernel would need more than {_MOST_BLOCKS} images or rows of tiles")
    outputs = {name: tuple(map(product, axes)) for name, axes in plan["outputs"].items()}
    return BoundFusion(outputs, max([ALIGNMENT, *(offsets[at] + size for at, size in enumerate(sizes))]), launches)


def _offsets(kept: Sequence[Mapping[str, Any]], sizes: Sequence[int]) -> tuple[dict[int, int], int]:
    """Sums come first, since they are cleared at the start. The others share memory, the largest placed first."""
    offsets, sums = {}, 0
    for at in (at for at, one in enumerate(kept) if one["sums"]):
        offsets[at], sums = sums, sums + sizes[at]
    taken: dict[int, list[tuple[int, int]]] = {}
    for at in sorted(set(range(len(kept))) - offsets.keys(), key=lambda at: (-sizes[at], at)):
        levels, offset = range(kept[at]["first"], kept[at]["last"] + 1), sums
        for start, end in sorted({span for level in levels for span in taken.get(level, ())}):
            if start < offset + sizes[at]:
                offset = max(offset, end)
        offsets[at] = offset
        for level in levels:
            taken.setdefault(level, []).append((offset, offset + sizes[at]))
    return offsets, sums

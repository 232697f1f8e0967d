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
LAUNCH_NANOSECONDS = 430.0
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
    return f"constexpr int T = {threads};\n" + "".join(map(_library, ("machine", "vectors", "steps", "hopper"))) + text


def sources(plan: Any) -> list[str]:
    kernels = (one for schedule in plan["schedules"] for launch in schedule["launches"] for one in launch["kernels"])
    return [
        whole_source(_CLEAR, 256),
        *{whole_source(plan["texts"][one["text"]], one["threads"]): 0 for one in kernels},
    ]


def grid_of(spans: str, extent: Sequence[int], rows: int, columns: int, slices: int) -> tuple[int, int, int]:
    n, h, w = extent
    n, h, w = (n, h, w) if spans == "image" else (n, 1, h * w) if spans == "pixels" else (1, 1, n * h * w)
    return pieces(w, columns) * slices, pieces(h, rows), n


def launch_of(launch: Any, kernel: Any, text: str, numbers: Numbers, kept: Callable[[Any], Address]) -> FusedLaunch:
    def argument(kind: str, what: Any) -> Address | np.generic:
        if kind in ("weights", "status"):
            return Address(kind, what or 0, own=True)
        if kind in ("tensor", "kept"):
            return kept(what) if kind == "kept" else Address(what)
        return np.float32(what) if kind == "number" else np.int32(numbers[what] if kind == "size" else launch[kind])

    grid = grid_of(launch["spans"], [numbers[size] for size in launch["extent"]], *kernel["tile"])
    args, threads = [argument(*one) for one in kernel["args"]], kernel["threads"]
    source = whole_source(text, threads)
    return FusedLaunch(source, grid, threads, kernel["shared"], args, launch["title"], tuple(launch["ops"]))


def _fastest(launch: Any, numbers: Numbers, multiprocessors: int) -> tuple[float, Any]:
    """The likely nanoseconds of a launch's best kernel, from its time at the most similar size, and that kernel."""
    extent = [numbers[size] for size in launch["extent"]]

    def nanoseconds(kernel: Any) -> float:
        grid = grid_of(launch["spans"], extent, *kernel["tile"])
        blocks = math.prod(grid)
        timed, time = min(kernel["times"], key=lambda one: abs(math.log(one[0] / blocks)))
        crowd, known = pieces(blocks, multiprocessors), pieces(timed, multiprocessors)
        # A second block hides some of the first one's waiting.
        scaled: float = LAUNCH_NANOSECONDS + (time - LAUNCH_NANOSECONDS) * (crowd + 0.3) / (known + 0.3)
        return scaled if max(grid[1:]) <= _MOST_BLOCKS else math.inf

    return min(((nanoseconds(kernel), kernel) for kernel in launch["kernels"]), key=lambda one: one[0])


def bind(plan: Any, shapes: Shapes) -> BoundFusion:
    numbers = Numbers(plan["sizes"], shapes)
    numbers.check(plan["equal"])

    def product(sizes: Sequence[Any]) -> int:
        return math.prod(numbers[size] for size in sizes)

    if max(map(product, plan["extents"])) >= 1 << 31:
        raise Unsupported("an inner tensor has more than 2^31 pixels")
    rivals = [
        (schedule, [_fastest(one, numbers, plan["multiprocessors"]) for one in schedule["launches"]])
        for schedule in plan["schedules"]
    ]
    schedule, kernels = min(rivals, key=lambda rival: sum(time for time, _ in rival[1]))
    if any(time == math.inf for time, _ in kernels):
        raise Unsupported(f"a kernel would need more than {_MOST_BLOCKS} images or rows of tiles")
    sizes = [rounded(product(one["bytes"]), ALIGNMENT) for one in schedule["kept"]]
    offsets, sums = _offsets(schedule["kept"], sizes)
    clear: list[Any] = [Address("status", own=True), Address("scratch", own=True), np.int32(sums // 16)]
    launches = [FusedLaunch(whole_source(_CLEAR, 256), (pieces(sums + 1, 1 << 14), 1, 1), 256, 0, clear, "clear")]
    launches += [
        launch_of(one, kernel, plan["texts"][kernel["text"]], numbers, lambda at: Address("scratch", offsets[at], True))
        for one, (_, kernel) in zip(schedule["launches"], kernels, strict=True)
    ]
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

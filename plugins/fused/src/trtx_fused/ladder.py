"""The sizes within a region's range of shapes at which its kernels are tuned."""

import math
from collections.abc import Mapping, Sequence
from contextlib import suppress

from trtx import Graph, Unsupported
from trtx_fused.describing import kept_bytes
from trtx_fused.nodes import Node
from trtx_fused.sizes import Numbers, Sizes

_STEP = 4 ** (1 / 3)
_RUNGS = (0, 3, -3, 6)
"""In steps of work from the optimum. The cuts are chosen at these, and only the tiles at the steps beside them."""
_BESIDE, _BESIDE_OPTIMUM = (-1, 1), (-0.5, 0.5, -1, 1)
_MOST_BYTES = 96 << 20
"""With a tensor of this size the GPU is full, and larger ones are best tiled alike."""
Range = Sequence[Sequence[int]]


def ladder(graph: Graph, sizes: Sizes, nodes: Sequence[Node]) -> list[tuple[Numbers, list[Numbers]]]:
    """The sizes of each rung, and those near it. The first is the optimum of the first profile."""
    names = list(dict.fromkeys(name for kind, name, *_ in sizes.rules.values() if kind == "input"))
    equal = [(*pair, op) for pair, op in sizes.equal.items()]
    profiles = [
        dict(zip(names, one, strict=True)) for one in zip(*(graph.values[n].ranges for n in names), strict=True)
    ]
    seen: list[Numbers] = []

    def new(ranges: Mapping[str, Range], steps: float) -> list[Numbers]:
        numbers = Numbers(sizes.rules, {name: _grown(one, _STEP**steps) for name, one in ranges.items()})
        largest = max(math.prod(numbers[size] for size in kept_bytes(node)) for node in nodes)
        with suppress(ValueError, Unsupported):
            if seen:
                numbers.check(equal)
            if numbers not in seen and (steps <= 0 or largest <= _MOST_BYTES):
                seen.append(numbers)
                return [numbers]
        return []

    rungs = [(ranges, at, one) for at in _RUNGS for ranges in profiles or [{}] for one in new(ranges, at)]
    return [
        (one, [near for step in (_BESIDE if at else _BESIDE_OPTIMUM) for near in new(ranges, at + step)])
        for ranges, at, one in rungs
    ]


def _grown(limits: Range, factor: float) -> list[int]:
    """The optimal shape with about so many times its elements. The batch gives way first, as it does in a service."""
    axes = list(zip(*limits, strict=True))
    shape, varying = list(limits[1]), sum(least < most for least, _, most in axes[1:])
    for at, (least, optimal, most) in enumerate(axes):
        if least < most:
            unit = math.gcd(least, optimal, most)  # models often take only multiples of some number
            wanted = optimal * factor ** (1 / varying if at else 1)
            shape[at] = min(max(round(wanted / unit) * unit, least, unit), most)
            if at == 0 and not least <= wanted <= most:
                factor *= optimal / shape[at]
            elif at == 0:
                break
    return shape
